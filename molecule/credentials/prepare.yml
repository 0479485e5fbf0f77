---
- name: Start Gitea and MinIO
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Read the variables
      ansible.builtin.import_tasks: ../shared/tasks/variables.yml

    - name: Make their certificate
      ansible.builtin.command:
        cmd: >-
          openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=servers
          -addext subjectAltName=DNS:gitea.credentials.svc,DNS:minio.credentials.svc,DNS:unopened.credentials.svc
          -keyout servers.key -out servers.crt
        chdir: "{{ node_folder }}"
        creates: servers.crt

    - name: Start them
      ansible.builtin.command:
        argv: [kubectl, "--kubeconfig={{ sandgate_kubeconfig }}", "--namespace={{ sandgate_namespace }}", apply, --filename=-]
        stdin: "{{ lookup('ansible.builtin.template', 'servers.yaml.j2') }}"
      changed_when: true
