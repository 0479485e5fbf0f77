---
sandgate_local_folder: "{{ lookup('ansible.builtin.env', 'PWD') }}/.local"
sandgate_local_api_port: 16443
sandgate_local_registry_port: 15000
