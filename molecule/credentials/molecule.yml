---
# Stock git, curl and the AWS CLI in sandboxes, against a real Gitea and a real MinIO.
scenario:
  test_sequence: [create, prepare, converge, verify, destroy]
