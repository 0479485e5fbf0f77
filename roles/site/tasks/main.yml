---
- name: Require the Python that the images run, whose bytecode the controller makes
  ansible.builtin.command:
    argv: ["{{ ansible_playbook_python }}", -c, "import sys; sys.version_info[:2] == (3, 14) or sys.exit('{{ _cure }}')"]
  vars:
    _cure: Sandgate needs Ansible on Python 3.14. In a checkout, run make tools-deploy and use .tools/venv/bin/ansible-playbook.
  changed_when: false
  check_mode: false
  tags: [always]

- name: Refuse misspelt site variables
  ansible.builtin.assert:
    that: _site_misspelt | length == 0
    fail_msg: "Unknown site variable: {{ _site_misspelt | join(', ') }}"
    quiet: true
  vars:
    _site_specs: "{{ ['site', 'images', 'deploy', 'verify', 'local_cluster']
      | map('regex_replace', '.+', '../../\\g<0>/meta/argument_specs.yml') | list }}"
    _site_misspelt: "{{ query('ansible.builtin.varnames', '^sandgate_')
      | sandgate.sandgate.misspelt(query('ansible.builtin.file', *_site_specs) | map('from_yaml')) }}"
  tags: [always]

- name: Refuse site variables that were left blank
  ansible.builtin.assert:
    that: _site_blank | length == 0
    fail_msg: "Give a value, or remove the line: {{ _site_blank | join(', ') }}"
    quiet: true
  vars:
    _site_names: "{{ query('ansible.builtin.varnames', '^sandgate_') }}"
    _site_blank: "{{ _site_names | zip(query('ansible.builtin.vars', *_site_names)) | selectattr(1, 'none') | map('first') | list }}"
  tags: [always]
