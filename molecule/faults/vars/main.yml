---
sandgate_namespace: faults
sandgate_database_url: postgresql://sandgate@10.200.0.1/postgres
sandgate_values:
  # Small requests, so that two cores hold four replicas and their replacements.
  provisioner: {replicas: 2, resources: {requests: {cpu: 50m}}}
  egress:
    replicas: 2
    resources: {requests: {cpu: 50m}}
    # The site of the neighbours' loads, which their test runs on the node.
    allowNetworks: [10.200.0.1/32]
    llm:
      loads: {upstream: "http://10.200.0.1:18099", allow_plain_http: true, grantByDefault: false}
    mcp:
      loads: {upstream: "http://10.200.0.1:18099", allow_plain_http: true, grantByDefault: false}
