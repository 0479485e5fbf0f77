---
- name: Remove the release, its sandboxes and the site's keys
  sandgate.sandgate.uninstall:
    target: "{{ _site_target }}"
