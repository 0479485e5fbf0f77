---
sandgate_report_folder: "{{ lookup('ansible.builtin.env', 'PWD') }}/sandgate-report"
