---
sandgate_kubeconfig: ""
sandgate_context: ""
sandgate_namespace: sandgate
sandgate_release: sandgate
sandgate_registry: ""
sandgate_registry_username: ""
sandgate_registry_password: ""
