---
# Every scenario runs on the local cluster, in a namespace of its own.
prerun: false
role_name_check: 1
dependency:
  name: galaxy
  enabled: false
driver:
  name: default
  options:
    managed: false
platforms:
  - name: localhost
provisioner:
  name: ansible
  config_options:
    defaults:
      callback_result_format: yaml
      display_skipped_hosts: false
      internal_poll_interval: 0.02
      collections_path: ${MOLECULE_PROJECT_DIRECTORY}/playbooks/collections
  inventory:
    host_vars:
      localhost:
        ansible_connection: local
        ansible_pipelining: true
        ansible_python_interpreter: "{{ ansible_playbook_python }}"
        project: ${MOLECULE_PROJECT_DIRECTORY}
        scenario: ${MOLECULE_SCENARIO_NAME}
        node_folder: ${MOLECULE_PROJECT_DIRECTORY}/.local/cluster
  playbooks:
    create: ../shared/create.yml
    converge: ../shared/converge.yml
    verify: ../shared/verify.yml
    destroy: ../shared/destroy.yml
verifier:
  name: ansible
scenario:
  test_sequence: [create, converge, verify, destroy]
