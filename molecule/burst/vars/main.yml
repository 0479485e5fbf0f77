---
sandgate_namespace: burst
sandgate_values:
  provisioner: {replicas: 2}
  sandbox:
    resources:
      requests: {cpu: 5m, memory: 32Mi}
