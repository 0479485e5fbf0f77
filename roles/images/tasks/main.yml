---
- name: Preflight
  ansible.builtin.import_tasks: preflight.yml
  tags: [images, release]

- name: Build and push
  ansible.builtin.import_tasks: build.yml
  tags: [images, release]
