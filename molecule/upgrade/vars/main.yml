---
sandgate_namespace: upgrade
