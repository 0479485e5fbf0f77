---
- name: End the node and remove its cgroups
  sandgate.sandgate.local_node:
    folder: "{{ _local_cluster_node }}"
    state: absent

- name: Remove the state folder
  ansible.builtin.file:
    path: "{{ _local_cluster_node }}"
    state: absent
