---
- name: Make the root file systems from Debian packages
  ansible.builtin.command:
    argv: [bash, "{{ role_path }}/files/make-root.sh", "{{ item }}", "{{ _local_cluster_roots }}/debian-{{ item }}.tar"]
    creates: "{{ _local_cluster_roots }}/debian-{{ item }}.tar"
  loop: [amd64, arm64]

- name: Pack Python from conda-forge
  ansible.builtin.command:
    argv: [bash, "{{ role_path }}/files/make-python.sh", "{{ item }}", "{{ _local_cluster_python }}", "{{ _archive }}"]
    creates: "{{ _archive }}"
  vars:
    _archive: "{{ _local_cluster_roots }}/python{{ _local_cluster_python }}-{{ item }}.tar"
  loop: [amd64, arm64]

- name: Push Debian
  sandgate.sandgate.image:
    registry: "{{ _local_cluster_registry }}"
    name: debian
    alias: latest
    containerfile: "{{ role_path }}/files/Containerfile.debian"
    files:
      root.tar: "{{ _local_cluster_roots }}/debian-{arch}.tar"
    architectures: [amd64, arm64]
    storage_conf: "{{ _local_cluster_node }}/storage.conf"
  register: _local_cluster_debian

- name: Push the base image
  sandgate.sandgate.image:
    registry: "{{ _local_cluster_registry }}"
    name: python
    base: "{{ _local_cluster_debian.reference }}"
    containerfile: "{{ role_path }}/files/Containerfile.python"
    files:
      python.tar: "{{ _local_cluster_roots }}/python{{ _local_cluster_python }}-{arch}.tar"
    architectures: [amd64, arm64]
    storage_conf: "{{ _local_cluster_node }}/storage.conf"
  register: _local_cluster_base

- name: Push the pause image
  sandgate.sandgate.image:
    registry: "{{ _local_cluster_registry }}"
    name: pause
    alias: "1"
    containerfile: "{{ role_path }}/files/Containerfile.pause"
    files:
      catatonit: /usr/bin/catatonit
    architectures: ["{{ _local_cluster_architecture }}"]
    storage_conf: "{{ _local_cluster_node }}/storage.conf"

- name: Push the stand-in for the sandbox image
  sandgate.sandgate.image:
    registry: "{{ _local_cluster_registry }}"
    name: sandbox-stand-in
    base: "{{ _local_cluster_debian.reference }}"
    containerfile: "{{ _local_cluster_source }}/tests/standins/Containerfile.sandbox"
    files:
      sandbox.py: "{{ _local_cluster_source }}/tests/standins/sandbox.py"
    architectures: ["{{ _local_cluster_architecture }}"]
    storage_conf: "{{ _local_cluster_node }}/storage.conf"
  register: _local_cluster_sandbox

- name: Copy the stand-in for lark-cli
  ansible.builtin.copy:
    src: "{{ _local_cluster_source }}/tests/standins/lark_cli.py"
    dest: "{{ _local_cluster_node }}/lark-cli"
    mode: "0755"
  register: _local_cluster_cli

- name: Pack the stand-in as a release archive # noqa: command-instead-of-module (ansible-core cannot pack)
  ansible.builtin.command:
    cmd: tar --create --gzip --mtime=@0 --file {{ _local_cluster_cli.checksum }}.tar.gz lark-cli
    chdir: "{{ _local_cluster_node }}"
    creates: "{{ _local_cluster_cli.checksum }}.tar.gz"

- name: Take the archive's checksum
  ansible.builtin.stat:
    path: "{{ _local_cluster_node }}/{{ _local_cluster_cli.checksum }}.tar.gz"
    checksum_algorithm: sha256
  register: _local_cluster_archive

- name: Write the site variables
  ansible.builtin.template:
    src: site.yml.j2
    dest: "{{ _local_cluster_node }}/site.yml"
    mode: "0600"
  diff: false
