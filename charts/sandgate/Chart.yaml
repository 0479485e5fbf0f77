---
apiVersion: v2
name: sandgate
description: Sandboxes in which AI agents use credentials and the network without holding either.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [sandbox, agents, deerflow, egress]
