---
- name: Start Gitea and MinIO
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Read the variables
      ansible.builtin.import_tasks: ../shared/tasks/variables.yml

    - name: Start the servers
      ansible.builtin.import_tasks: ../shared/tasks/servers.yml
      vars:
        server_names: [gitea, minio, unopened]
