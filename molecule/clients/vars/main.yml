---
sandgate_namespace: clients
# What Debian lacks comes from the node by a mount: Node.js, uv, Maven, kubectl and the agents.
tools: "{{ sandgate_kubeconfig | dirname | dirname | dirname }}/.tools"
programs: "{{ tools }}/npm/bin:{{ tools }}/checks/bin:{{ tools }}/cluster/bin:{{ tools }}/maven/bin"
sandgate_sandbox_image: "{{ sandgate_registry }}/clients-stand-in:latest"
sandgate_route_keys:
  claude: key-of-the-provider
  codex: key-of-the-provider
sandgate_values:
  sandbox:
    env: {PATH: "/usr/bin:/bin:{{ programs }}"}
    extraVolumes:
      - {name: tools, hostPath: {path: "{{ tools }}", type: Directory}}
    extraVolumeMounts:
      - {name: tools, mountPath: "{{ tools }}", readOnly: true}
  egress:
    # Both names lead to the same servers, so only the allowlist tells them apart.
    allowPrivateHosts: [listed.clients.svc, unlisted.clients.svc]
    allowHosts: [listed.clients.svc, "listed.clients.svc:22", "listed.clients.svc:5432"]
    caConfigMap: {name: servers-ca}
    llm:
      claude: {preset: anthropic, upstream: "http://provider.clients.svc:9000", allow_plain_http: true}
      codex: {preset: openai, upstream: "http://provider.clients.svc:9000/v1", allow_plain_http: true}
