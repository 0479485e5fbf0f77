---
- name: Build, push, deploy and verify Sandgate
  hosts: localhost
  connection: local
  gather_facts: false
  vars:
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
    ansible_pipelining: true
  roles:
    - role: sandgate.sandgate.deploy
    - role: sandgate.sandgate.verify
      when: sandgate_verify | bool and not ansible_check_mode
