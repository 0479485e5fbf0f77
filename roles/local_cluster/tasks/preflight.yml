---
- name: Read the machine's type and the user
  ansible.builtin.setup:
    gather_subset: ["!all", "!min", platform, user]

- name: Require root
  ansible.builtin.assert:
    that: ansible_facts.effective_user_id == 0
    fail_msg: "Missing prerequisite: root, which the local cluster runs as"
    quiet: true

- name: Require the tools
  sandgate.sandgate.tools:
    names: [buildah, catatonit, containerd, coredns, docker-registry, etcd, htpasswd, ip, kube-apiserver,
            kubeadm, kubectl, kubelet, mmdebstrap, nft, runc, skopeo, unshare]
