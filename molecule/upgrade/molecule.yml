---
# Deploys the last release, then upgrades and rolls back under working sandboxes.
scenario:
  name: upgrade
provisioner:
  playbooks:
    converge: converge.yml
