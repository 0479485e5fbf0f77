---
- name: Make a namespace with a home claim, as DeerFlow's chart does
  ansible.builtin.command:
    argv: [kubectl, "--kubeconfig={{ _local_cluster_node }}/kubeconfig", apply, --filename=-]
    stdin: "{{ lookup('ansible.builtin.template', 'home.yaml.j2') }}"
  register: _local_cluster_home
  changed_when: "'created' in _local_cluster_home.stdout"
