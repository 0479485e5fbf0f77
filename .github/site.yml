---
# Site variables of the publishing workflow. They come through the environment, so that they stay text.
sandgate_registry: "{{ lookup('env', 'REGISTRY') }}"
sandgate_registry_username: "{{ lookup('env', 'REGISTRY_USERNAME') }}"
sandgate_registry_password: "{{ lookup('env', 'REGISTRY_PASSWORD') }}"
sandgate_lark_cli_version: "{{ lookup('env', 'LARK_CLI_VERSION') or _images_known_sha256 | last }}"
sandgate_lark_cli_sha256: >-
  {{ {'amd64': lookup('env', 'SHA256_AMD64'), 'arm64': lookup('env', 'SHA256_ARM64')}
     if lookup('env', 'SHA256_AMD64') else {} }}
