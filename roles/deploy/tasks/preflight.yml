---
- name: Require the tools
  sandgate.sandgate.tools:
    names: [helm, kubectl]

- name: Check the values, the cluster's version, rights, storage and Pod Security level
  sandgate.sandgate.preflight:
    target: "{{ _site_target }}"
    chart: "{{ _deploy_chart }}"
    chart_values: "{{ _deploy_values }}"
    verify: "{{ sandgate_verify }}"
