---
- name: Read the local cluster's site variables, then the scenario's
  ansible.builtin.include_vars:
    file: "{{ item }}"
  loop: ["{{ node_folder }}/site.yml", "{{ project }}/molecule/{{ scenario }}/vars/main.yml"]
  no_log: true
