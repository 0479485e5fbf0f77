---
namespace: sandgate
name: sandgate
version: 0.1.0
readme: README.md
description: Lets AI agents in Kubernetes sandboxes use credentials and the network without holding either.
authors: [Sandgate maintainers]
tags: [infrastructure, security]
repository: https://git.example.com/sandgate
build_ignore:
  - .*
  - "*/__pycache__"
  - ansible.cfg
  - dist
  - Makefile
  - molecule
  - playbooks/collections
  - sandgate-report
  - scripts
  - site.yml
  - tests/bench
  - tests/chart
  - tests/scenarios
  - tests/unit
