---
- name: Require a registry
  ansible.builtin.assert:
    that: _site_registry is match('[^/\\s]+(/[\\w.-]+)*$')
    fail_msg: Set sandgate_registry to a host and path with no scheme, such as registry.example.com/sandgate
    quiet: true

- name: Require the tools
  sandgate.sandgate.tools:
    names: [buildah, skopeo, uv]

- name: Fetch lark-cli and check its SHA-256
  sandgate.sandgate.lark_cli:
    version: "{{ _images_lark_cli_version }}"
    url: "{{ sandgate_lark_cli_url }}"
    archives: "{{ sandgate_lark_cli_archives }}"
    sha256: "{{ sandgate_lark_cli_sha256 or _images_known_sha256.get(_images_lark_cli_version, {}) }}"
    architectures: "{{ sandgate_architectures }}"
    cache: "{{ sandgate_build_folder }}/lark-cli"
  register: _images_lark_cli
