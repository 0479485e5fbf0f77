---
- name: Remove the local cluster
  hosts: localhost
  connection: local
  gather_facts: false
  vars:
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
    ansible_pipelining: true
  tasks:
    - name: Remove the local cluster
      ansible.builtin.import_role:
        name: sandgate.sandgate.local_cluster
        tasks_from: remove
