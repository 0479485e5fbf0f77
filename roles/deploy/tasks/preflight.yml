---
- name: Require the tools
  sandgate.sandgate.tools:
    names: [helm, kubectl]

- name: Read the revisions that Helm can roll back to
  sandgate.sandgate.history:
    target: "{{ _site_target }}"
  register: _deploy_history
  tags: [release]

- name: Check the values, the cluster's version, rights, storage and admission controllers
  sandgate.sandgate.preflight:
    target: "{{ _site_target }}"
    chart: "{{ _deploy_chart }}"
    chart_values: "{{ _deploy_values }}"
    verify: "{{ sandgate_verify }}"

- name: Check the site's keys
  sandgate.sandgate.secrets:
    target: "{{ _site_target }}"
    secrets: "{{ _deploy_site_secrets }}"
    state: checked
