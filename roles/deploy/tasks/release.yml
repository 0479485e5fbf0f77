---
- name: Keep the site's keys in Secrets
  sandgate.sandgate.secrets:
    target: "{{ _site_target }}"
    secrets: "{{ _deploy_site_secrets }}"
  register: _deploy_secrets

- name: Change the release and its keys together
  block:
    - name: Upgrade the release, and roll back on failure
      sandgate.sandgate.release:
        target: "{{ _site_target }}"
        chart: "{{ _deploy_chart }}"
        chart_values: "{{ _deploy_values }}"
        timeout: "{{ sandgate_timeout }}"
        restart: "{{ _deploy_restart }}"
      register: _deploy_release
  always:
    - name: Settle the keys, by putting the previous ones back if the upgrade failed
      sandgate.sandgate.secrets:
        target: "{{ _site_target }}"
        secrets: "{{ _deploy_site_secrets }}"
        state: "{{ 'restored' if _deploy_release is failed else 'settled' }}"
        replaced: "{{ _deploy_secrets.replaced }}"
        restart: "{{ _deploy_restart }}"
      when: _deploy_secrets.unsettled | length > 0

- name: Show the lines for DeerFlow's values
  ansible.builtin.debug:
    msg: "{{ _deploy_release.notes }}"
  when: _deploy_release.notes is defined
