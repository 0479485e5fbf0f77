---
- name: Uninstall Sandgate
  hosts: localhost
  connection: local
  gather_facts: false
  vars:
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
    ansible_pipelining: true
  tasks:
    - name: Uninstall
      ansible.builtin.import_role:
        name: sandgate.sandgate.deploy
        tasks_from: uninstall
