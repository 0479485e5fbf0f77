---
# Storage on a host path, a hardened sandbox, and the modes that are not the default.
scenario:
  test_sequence: [create, converge, idempotence, verify, destroy]
