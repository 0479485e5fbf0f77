---
# Storage on a claim, with the default values: the playbooks, the images and the provisioner.
scenario:
  test_sequence: [create, converge, idempotence, verify, destroy]
