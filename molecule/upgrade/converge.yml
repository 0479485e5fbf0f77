---
- name: Deploy the last release with its own playbook
  hosts: localhost
  gather_facts: false
  vars:
    last_release: 50d87bd
    folder: "{{ node_folder }}/releases/{{ last_release }}"
  tasks:
    - name: Read the variables
      ansible.builtin.import_tasks: ../shared/tasks/variables.yml

    - name: Unpack it from the history
      ansible.builtin.shell:
        cmd: set -o pipefail; git archive --prefix={{ last_release }}/ {{ last_release }} | tar -x --one-top-level={{ folder | dirname | quote }}
        executable: /bin/bash
        chdir: "{{ project }}"
        creates: "{{ folder }}"

    - name: Deploy it
      ansible.builtin.command:
        argv:
          - ansible-playbook
          - playbooks/deploy.yml
          - -e@{{ node_folder }}/site.yml
          - -e@{{ project }}/molecule/upgrade/vars/main.yml
          - -e{{ its_own | to_json }}
        chdir: "{{ folder }}"
      environment:
        ANSIBLE_CONFIG: "{{ folder }}/ansible.cfg"
        ANSIBLE_COLLECTIONS_PATH: "{{ folder }}/playbooks/collections"
      vars:
        its_own:
          sandgate_verify: false
          # It ran on Debian's Python.
          sandgate_python_version: "{{ lookup('ansible.builtin.pipe', '/usr/bin/python3 -V').split()[1].split('.')[:2] | join('.') }}"
          sandgate_base_image: "{{ sandgate_base_image | dirname }}/debian:latest"
          sandgate_registry: "{{ sandgate_registry }}-{{ last_release }}"
          sandgate_architectures: ["{{ 'arm64' if lookup('ansible.builtin.pipe', 'uname -m') == 'aarch64' else 'amd64' }}"]
      changed_when: true

    # The tests run in the node's network, where no library can be downloaded.
    - name: Build this checkout's images
      ansible.builtin.include_role:
        name: sandgate.sandgate.images
