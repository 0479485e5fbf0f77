---
sandgate_storage_claim: ""
sandgate_storage_host_path: ""
sandgate_sandbox_image: ""
sandgate_images: {}
sandgate_pull_username: ""
sandgate_pull_password: ""
sandgate_api_key: ""
sandgate_database_url: ""
sandgate_route_keys: {}
sandgate_values: {}
sandgate_chart: ""
sandgate_timeout: 300
sandgate_verify: true
