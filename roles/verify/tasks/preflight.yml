---
- name: Require the tools
  sandgate.sandgate.tools:
    names: [kubectl]
    libraries: [pytest, testinfra]

- name: Remove the last run's report, so that it cannot pass for this one's
  ansible.builtin.file:
    path: "{{ _verify_reports }}/{{ item }}"
    state: absent
  loop: [junit.xml, promises.txt]
  changed_when: false
