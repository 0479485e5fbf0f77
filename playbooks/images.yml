---
- name: Build and push Sandgate's images
  hosts: localhost
  connection: local
  gather_facts: false
  vars:
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
    ansible_pipelining: true
  roles:
    - role: sandgate.sandgate.images
  tasks:
    - name: Show the images
      ansible.builtin.debug:
        msg: {sandgate_images: "{{ _images_built }}"}
