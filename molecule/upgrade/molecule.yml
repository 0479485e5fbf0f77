---
# Upgrades and rolls back under working sandboxes.
scenario:
  name: upgrade
