---
# Deploys from the wheel, the collection and the packaged chart, outside the checkout.
scenario:
  test_sequence: [create, verify, destroy]
