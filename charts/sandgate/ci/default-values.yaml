---
images:
  broker: registry.example.com/sandgate/broker:0.1.0
  services: registry.example.com/sandgate/services:0.1.0
storage:
  claim: deer-flow-deer-flow-home
