---
- name: Make the scenario's namespace and storage
  hosts: localhost
  gather_facts: false
  tasks:
    - name: See whether the local cluster runs
      ansible.builtin.command:
        argv: [kubectl, "--kubeconfig={{ node_folder }}/kubeconfig", get, --raw=/readyz]
      register: cluster
      changed_when: false
      failed_when: false

    - name: Start it
      ansible.builtin.include_role:
        name: sandgate.sandgate.local_cluster
      vars:
        sandgate_local_folder: "{{ project }}/.local"
      when: cluster.rc != 0

    - name: Read the variables
      ansible.builtin.import_tasks: tasks/variables.yml

    - name: Wait for an earlier run's namespace to go
      ansible.builtin.command:
        argv: [kubectl, "--kubeconfig={{ sandgate_kubeconfig }}", get, namespace, "{{ sandgate_namespace }}",
               --ignore-not-found, "--output=jsonpath={.status.phase}"]
      register: phase
      until: phase.stdout != "Terminating"
      retries: 60
      delay: 2
      changed_when: false

    - name: Make the namespace and its claim
      ansible.builtin.include_role:
        name: sandgate.sandgate.local_cluster
        tasks_from: home
      vars:
        sandgate_local_folder: "{{ project }}/.local"

    - name: Make the host folder, as DeerFlow's Gateway would
      ansible.builtin.file:
        path: "{{ sandgate_storage_host_path }}"
        state: directory
        owner: "1000"
        group: "1000"
        mode: "0755"
      when: sandgate_storage_host_path is defined
