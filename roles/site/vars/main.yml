---
_site_target:
  kubeconfig: "{{ sandgate_kubeconfig }}"
  context: "{{ sandgate_context | string | trim }}"
  namespace: "{{ sandgate_namespace | string | trim }}"
  release: "{{ sandgate_release | string | trim }}"
_site_registry: "{{ sandgate_registry | trim | trim('/') | lower }}"
