---
# Stock clients and agents with no proxy setting, in a larger stand-in image, against real servers.
scenario:
  test_sequence: [create, prepare, converge, verify, destroy]
