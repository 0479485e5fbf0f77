---
sandgate_namespace: faults
sandgate_database_url: postgresql://sandgate@10.200.0.1/postgres
sandgate_values:
  # Small requests, so that two cores hold four replicas and their replacements.
  provisioner: {replicas: 2, resources: {requests: {cpu: 50m}}}
  egress: {replicas: 2, resources: {requests: {cpu: 50m}}}
