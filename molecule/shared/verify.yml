---
- name: Verify
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Read the variables
      ansible.builtin.import_tasks: tasks/variables.yml

    - name: Prove the promises with testinfra
      ansible.builtin.include_role:
        name: sandgate.sandgate.verify
      vars:
        sandgate_report_folder: "{{ node_folder }}/reports/{{ scenario }}"
      when: prove_promises | default(false)

    # In the node's network, where Services can be reached. pytest fails on a missing or empty folder.
    - name: Run the scenario's own tests
      ansible.builtin.command:
        # The main file goes last, since it may end by uninstalling.
        argv: "{{ pytest + query('ansible.builtin.fileglob', stem ~ '_*.py') | sort + [stem ~ '.py'] }}"
      vars:
        stem: "{{ project }}/tests/scenarios/test_{{ scenario }}"
        pytest:
          - nsenter
          - --net=/proc/{{ 'self' if on_host_network | default(false) else lookup('ansible.builtin.file', node_folder ~ '/pid') }}/ns/net
          - "{{ ansible_playbook_python }}"
          - -m
          - pytest
          - --quiet
          - --durations=5
          - --kubeconfig={{ sandgate_kubeconfig }}
          - --context={{ sandgate_context }}
          - --namespace={{ sandgate_namespace }}
          - --release=sandgate
      register: scenario_tests
      changed_when: false

    - name: Show the result
      ansible.builtin.debug:
        msg: "{{ scenario_tests.stdout }}"
