---
- name: Remove the scenario's release and namespace
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Read the variables
      ansible.builtin.import_tasks: tasks/variables.yml

    - name: Uninstall
      ansible.builtin.import_role:
        name: sandgate.sandgate.deploy
        tasks_from: uninstall

    - name: Remove the namespace
      ansible.builtin.command:
        argv: [kubectl, "--kubeconfig={{ sandgate_kubeconfig }}", delete, namespace, "{{ sandgate_namespace }}",
               --ignore-not-found, --wait=false]
      register: removal
      changed_when: removal.stdout | length > 0
