---
sandgate_namespace: credentials
# The servers and the big clients come from the node by a mount, so that the sandbox stand-in stays small.
programs: "{{ sandgate_kubeconfig | dirname | dirname | dirname }}/.tools/checks"
sandgate_route_keys:
  store: minio-root:secret-of-the-object-store
sandgate_values:
  sandbox:
    env: {PATH: "/usr/bin:/bin:{{ programs }}/bin"}
    extraVolumes:
      - {name: programs, hostPath: {path: "{{ programs }}", type: Directory}}
    extraVolumeMounts:
      - {name: programs, mountPath: "{{ programs }}", readOnly: true}
  egress:
    allowPrivateHosts: [gitea.credentials.svc, minio.credentials.svc, unopened.credentials.svc]
    allowHosts: [unopened.credentials.svc]
    caConfigMap: {name: servers-ca}
    credentials:
      code:
        preset: gitea
        hosts: [gitea.credentials.svc]
        perUser: true
        access: write
        repositories: [team/app]
        caConfigMap: {name: servers-ca, key: ca.crt}
      reader:
        preset: gitea
        hosts: [gitea.credentials.svc]
        keySecret: {name: gitea-tokens, key: "token-{user}"}
        grantByDefault: false
      store:
        preset: aws
        hosts: [minio.credentials.svc]
        access: write
        services: [s3]
        buckets: [work]
