---
- name: Build the larger stand-in, and start the servers
  hosts: localhost
  gather_facts: false
  vars:
    archive: "{{ project }}/.local/roots/clients.tar"
  tasks:
    - name: Read the variables
      ansible.builtin.import_tasks: ../shared/tasks/variables.yml

    - name: Install the clients that Debian lacks
      ansible.builtin.command:
        argv: ["{{ project }}/scripts/install-tools", clients]
      register: installed
      changed_when: "'Installing' in installed.stdout"

    - name: Make the root file system
      ansible.builtin.command:
        argv: [bash, "{{ playbook_dir }}/make-root.sh", "{{ archive }}"]
        creates: "{{ archive }}"

    - name: Push the image
      sandgate.sandgate.image:
        registry:
          name: "{{ sandgate_registry }}"
          username: "{{ sandgate_registry_username }}"
          password: "{{ sandgate_registry_password }}"
          ca_file: "{{ sandgate_registry_ca_file }}"
        name: clients-stand-in
        alias: latest
        containerfile: "{{ playbook_dir }}/Containerfile"
        files:
          root.tar: "{{ archive }}"
          stand-in: "{{ project }}/tests/standins"
          stand-in/servers.sh: "{{ playbook_dir }}/servers.sh"
        architectures: ["{{ 'arm64' if lookup('ansible.builtin.pipe', 'uname -m') == 'aarch64' else 'amd64' }}"]
        storage_conf: "{{ sandgate_build_storage_conf }}"

    - name: Start the servers
      ansible.builtin.import_tasks: ../shared/tasks/servers.yml
      vars:
        server_names: [listed, unlisted]
