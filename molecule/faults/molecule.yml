---
# Kills each part in turn, under load, with two replicas on PostgreSQL.
scenario:
  test_sequence: [create, prepare, converge, verify, cleanup, destroy]
