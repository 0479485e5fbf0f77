---
_local_cluster_source: "{{ role_path | realpath | dirname | dirname }}"
_local_cluster_node: "{{ sandgate_local_folder }}/cluster"
# Root file systems made from packages. They outlive the cluster, since they take the longest.
_local_cluster_roots: "{{ sandgate_local_folder }}/roots"
_local_cluster_namespace: "{{ sandgate_namespace | default('sandgate') }}"
_local_cluster_address: 10.200.0.1
_local_cluster_password: "{{ lookup('ansible.builtin.password', _local_cluster_node ~ '/password', chars=['ascii_letters']) }}"
_local_cluster_pull_password: "{{ lookup('ansible.builtin.password', _local_cluster_node ~ '/pull-password', chars=['ascii_letters']) }}"
_local_cluster_architecture: "{{ 'arm64' if ansible_facts.machine == 'aarch64' else 'amd64' }}"
_local_cluster_python: "{{ ansible_facts.python_version.split('.')[:2] | join('.') }}"
_local_cluster_registry:
  name: "127.0.0.1:{{ sandgate_local_registry_port | int }}/local"
  username: sandgate
  password: "{{ _local_cluster_password }}"
  ca_file: "{{ _local_cluster_node }}/pki/ca.crt"
_local_cluster_site:
  sandgate_kubeconfig: "{{ _local_cluster_node }}/kubeconfig"
  sandgate_context: kubernetes-super-admin@sandgate-local
  sandgate_registry: "127.0.0.1:{{ sandgate_local_registry_port | int }}/sandgate"
  sandgate_registry_username: "{{ _local_cluster_registry.username }}"
  sandgate_registry_password: "{{ _local_cluster_registry.password }}"
  sandgate_pull_username: puller
  sandgate_pull_password: "{{ _local_cluster_pull_password }}"
  sandgate_registry_ca_file: "{{ _local_cluster_registry.ca_file }}"
  sandgate_storage_claim: deer-flow-home
  sandgate_build_folder: "{{ sandgate_local_folder }}/build"
  sandgate_build_storage_conf: "{{ _local_cluster_node }}/storage.conf"
  sandgate_base_image: "{{ _local_cluster_base.reference }}"
  sandgate_sandbox_image: "{{ _local_cluster_sandbox.reference }}"
  sandgate_lark_cli_version: 0.0.0-stand-in
  sandgate_lark_cli_archives:
    amd64: "{{ _local_cluster_archive.stat.path }}"
    arm64: "{{ _local_cluster_archive.stat.path }}"
  sandgate_lark_cli_sha256:
    amd64: "{{ _local_cluster_archive.stat.checksum }}"
    arm64: "{{ _local_cluster_archive.stat.checksum }}"
