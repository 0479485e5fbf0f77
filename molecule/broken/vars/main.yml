---
sandgate_namespace: broken
sandgate_values:
  # The policy would stop the broken pods before verification could see them.
  admissionPolicy: {enabled: false}
  provisioner: {startWaitSeconds: 5}
