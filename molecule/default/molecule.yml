---
# Storage on a claim, with the default values: the promises, the provisioner and its sandboxes.
scenario:
  test_sequence: [create, converge, idempotence, verify, destroy]
