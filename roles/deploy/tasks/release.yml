---
- name: Keep the site's keys in Secrets
  sandgate.sandgate.secrets:
    target: "{{ _site_target }}"
    secrets:
      - name: "{{ _deploy_secret }}-pull"
        registry: "{{ _site_registry }}"
        username: "{{ sandgate_pull_username }}"
        data: {password: "{{ sandgate_pull_password if _deploy_pulls else '' }}"}
      - name: "{{ _deploy_secret }}-api-key"
        data: "{{ {'api-key': sandgate_api_key} if sandgate_api_key else {} }}"
        variable: sandgate_api_key
      - name: "{{ _deploy_secret }}-database"
        data: {url: "{{ sandgate_database_url }}"}
      - name: "{{ _deploy_secret }}-routes"
        data: "{{ sandgate_route_keys }}"
        variable: sandgate_route_keys.*
  register: _deploy_secrets

- name: Upgrade the release, and roll back on failure
  sandgate.sandgate.release:
    target: "{{ _site_target }}"
    chart: "{{ _deploy_chart }}"
    chart_values: "{{ _deploy_values }}"
    timeout: "{{ sandgate_timeout }}"
    # These two are read at start-up. Route keys rotate with no restart.
    restart: "{{ _deploy_secrets.replaced | select('search', '-(api-key|database)$') | length > 0 }}"
  register: _deploy_release

- name: Show the lines for DeerFlow's values
  ansible.builtin.debug:
    msg: "{{ _deploy_release.notes }}"
  when: _deploy_release.notes is defined
