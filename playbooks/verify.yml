---
- name: Verify Sandgate's promises
  hosts: localhost
  connection: local
  gather_facts: false
  vars:
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
    ansible_pipelining: true
  roles:
    - role: sandgate.sandgate.verify
