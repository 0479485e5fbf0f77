---
- name: Run the checks against canaries
  ansible.builtin.command:
    argv: "{{ _verify_pytest + _verify_options }}"
    expand_argument_vars: false
  vars:
    _verify_options:
      - --junit-xml={{ _verify_reports }}/junit.xml
      - --promises={{ _verify_reports }}/promises.txt
      - "{{ _verify_tests }}"
  environment:
    PYTEST_DISABLE_PLUGIN_AUTOLOAD: "1"
    PYTEST_ADDOPTS: ""
  register: _verify_run
  changed_when: false
  failed_when: false

- name: Report
  vars:
    _verify_table: "{{ lookup('ansible.builtin.file', _verify_reports ~ '/promises.txt', errors='ignore') }}"
  ansible.builtin.assert:
    that: [_verify_run.rc == 0, _verify_table is truthy]
    success_msg: "{{ _verify_table }}"
    fail_msg: "{{ _verify_table or _verify_run.stdout ~ _verify_run.stderr }}"
