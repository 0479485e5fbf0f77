---
_deploy_chart: "{{ sandgate_chart or role_path | realpath | dirname | dirname ~ '/charts/sandgate' }}"
_deploy_secret: "{{ _site_target.release }}-site"
_deploy_pulls: "{{ sandgate_registry | length > 0 and sandgate_pull_username | length > 0 }}"
# Preflight runs before the build, and renders with these.
_deploy_unbuilt_images:
  broker: "{{ _site_registry }}/broker:unbuilt"
  services: "{{ _site_registry }}/services:unbuilt"
_deploy_site_values:
  images: "{{ sandgate_images or _images_built | default(_deploy_unbuilt_images) }}"
  imagePullSecrets: "{{ [_deploy_secret ~ '-pull'] if _deploy_pulls else [] }}"
  storage:
    claim: "{{ sandgate_storage_claim | trim }}"
    hostPath: "{{ sandgate_storage_host_path | trim }}"
  apiKey:
    existingSecret: "{{ _deploy_secret ~ '-api-key' if sandgate_api_key else '' }}"
  egress:
    database:
      existingSecret: "{{ _deploy_secret ~ '-database' if sandgate_database_url else '' }}"
_deploy_values: >-
  {{ _deploy_site_values
     | combine({'images': {'sandbox': sandgate_sandbox_image | trim}}, recursive=true)
     | sandgate.sandgate.without_blanks
     | combine(sandgate_values, recursive=true)
     | sandgate.sandgate.with_route_keys(sandgate_route_keys.keys(), _deploy_secret ~ '-routes', _deploy_history.revisions) }}
_deploy_site_secrets:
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
    data: "{{ sandgate_route_keys | sandgate.sandgate.by_entry(_deploy_values) }}"
    keep: "{{ _deploy_history.revisions | sandgate.sandgate.entries_in_use(_deploy_secret ~ '-routes') }}"
    variable: sandgate_route_keys.*
# These two are read at start-up. Route keys rotate with no restart.
_deploy_restart: "{{ _deploy_secrets.unsettled | select('search', '-(api-key|database)$') | length > 0 }}"
