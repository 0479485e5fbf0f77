---
# Breaks the deployment on purpose: verification must fail and name the promise.
scenario:
  name: broken
