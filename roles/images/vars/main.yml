---
_images_source: "{{ role_path | realpath | dirname | dirname }}"
_images_package: "{{ _images_source }}/broker/sandgate"
_images_lark_cli_version: "{{ sandgate_lark_cli_version | string | trim | regex_replace('^v', '') }}"
# From the makers' npm package.
_images_known_sha256:
  1.0.100:
    amd64: cd7363f731c9e5dd2becd909837922cffea8aad229d581a84eb13c6aa0ce6808
    arm64: 166e95ffaec34f82123f50316480250329884c09e71a6f92313047e2c5c3fa5d
