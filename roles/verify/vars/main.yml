---
_verify_tests: "{{ role_path | realpath | dirname | dirname }}/tests/deployment"
_verify_reports: "{{ sandgate_report_folder | expanduser }}"
_verify_pytest:
  - "{{ ansible_playbook_python }}"
  - -m
  - pytest
  - --quiet
  - --kubeconfig={{ _site_target.kubeconfig | expanduser }}
  - --context={{ _site_target.context }}
  - --namespace={{ _site_target.namespace }}
  - --release={{ _site_target.release }}
