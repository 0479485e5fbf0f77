---
sandgate_namespace: upgrade
sandgate_route_keys:
  chat: key-of-the-last-release
sandgate_values:
  egress:
    allowHosts: [kept.example.com, removed.example.com]
    llm:
      chat: {preset: openai, upstream: "http://sandgate-canary.upgrade.svc:8080/v1", allow_plain_http: true}
