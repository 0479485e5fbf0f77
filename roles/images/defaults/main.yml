---
sandgate_architectures: [amd64, arm64]
sandgate_lark_cli_version: 1.0.100
sandgate_lark_cli_url: https://github.com/larksuite/cli/releases/download/v{version}/lark-cli-{version}-linux-{arch}.tar.gz
sandgate_lark_cli_archives: {}
sandgate_lark_cli_sha256: {}
sandgate_base_image: docker.io/library/python:3.14-slim
sandgate_broker_base_image: "{{ sandgate_base_image }}"
sandgate_services_base_image: "{{ sandgate_base_image }}"
sandgate_registry_ca_file: ""
sandgate_build_folder: ~/.cache/sandgate
sandgate_build_storage_conf: ""
