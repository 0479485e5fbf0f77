---
# The playbooks and the images: what they refuse, what they hide, and how they change keys.
scenario:
  name: deploying
