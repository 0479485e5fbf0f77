---
sandgate_namespace: install
