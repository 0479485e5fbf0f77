---
# Fifty creates at once on two replicas, with duplicates and racing deletes.
scenario:
  name: burst
