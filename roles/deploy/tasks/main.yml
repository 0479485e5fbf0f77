---
- name: Preflight
  ansible.builtin.import_tasks: preflight.yml
  tags: [preflight]

- name: Build and push the images
  ansible.builtin.include_role:
    name: sandgate.sandgate.images
  when: sandgate_images | length == 0
  tags: [images, release]

- name: Release
  ansible.builtin.import_tasks: release.yml
  tags: [release]
