---
sandgate_namespace: host-path
prove_promises: true
sandgate_storage_claim: ""
sandgate_storage_host_path: "{{ sandgate_kubeconfig | dirname }}/volumes/host-path"
sandgate_values:
  sandbox: {hardened: true}
