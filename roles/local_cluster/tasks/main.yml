---
- name: Preflight
  ansible.builtin.import_tasks: preflight.yml
  tags: [preflight]

- name: Start the node
  ansible.builtin.import_tasks: node.yml
  tags: [node]

- name: Make the base images and the stand-ins
  ansible.builtin.import_tasks: standins.yml
  tags: [standins]

- name: Make the storage
  ansible.builtin.import_tasks: home.yml
  tags: [home]
