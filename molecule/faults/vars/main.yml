---
sandgate_namespace: faults
sandgate_database_url: postgresql://sandgate@10.200.0.1/postgres
sandgate_values:
  provisioner: {replicas: 2}
  egress: {replicas: 2}
