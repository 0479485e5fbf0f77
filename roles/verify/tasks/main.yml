---
- name: Preflight
  ansible.builtin.import_tasks: preflight.yml
  tags: [verify]

- name: Prove the promises
  ansible.builtin.import_tasks: prove.yml
  tags: [verify]
