---
sandgate_namespace: install
# These tests install packages, which the node's network cannot reach.
on_host_network: true
