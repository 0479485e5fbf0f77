---
- name: Make their certificate
  ansible.builtin.command:
    cmd: >-
      openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=servers
      -addext subjectAltName={% for name in server_names %}DNS:{{ name }}.{{ sandgate_namespace }}.svc{{ '' if loop.last else ',' }}{% endfor %}
      -keyout {{ scenario }}.key -out {{ scenario }}.crt
    chdir: "{{ node_folder }}"
    creates: "{{ scenario }}.crt"

- name: Start them
  ansible.builtin.command:
    argv: [kubectl, "--kubeconfig={{ sandgate_kubeconfig }}", "--namespace={{ sandgate_namespace }}", apply, --filename=-]
    stdin: |
      {{ lookup('ansible.builtin.template', '../shared/servers.yaml.j2') }}
      ---
      {{ lookup('ansible.builtin.template', 'servers.yaml.j2') }}
  vars:
    certificate: "{{ lookup('ansible.builtin.file', node_folder ~ '/' ~ scenario ~ '.crt') }}"
    private_key: "{{ lookup('ansible.builtin.file', node_folder ~ '/' ~ scenario ~ '.key') }}"
  changed_when: true
