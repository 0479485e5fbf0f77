---
- name: Read the variables
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Read the variables
      ansible.builtin.import_tasks: tasks/variables.yml

- name: Deploy
  ansible.builtin.import_playbook: ../../playbooks/deploy.yml
  vars:
    sandgate_verify: false
