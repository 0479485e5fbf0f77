---
sandgate_namespace: deploying
sandgate_api_key: api-key-that-no-output-may-show
sandgate_route_keys:
  chat: !unsafe "route-key-{{ that }}-no-output-may-show\n"
sandgate_values:
  egress:
    llm:
      chat: {preset: openai, upstream: "http://sandgate-canary.deploying.svc:8080/v1", allow_plain_http: true}
