---
argument_specs:
  main:
    short_description: What every role shares
    options:
      sandgate_kubeconfig:
        description: The kubeconfig file. Empty means the one that kubectl would use.
        type: path
      sandgate_context:
        description: The target cluster's context. Required, since the current context is never assumed.
        type: str
      sandgate_namespace:
        description: The namespace. With storage on a claim it must be DeerFlow's.
        type: str
      sandgate_release:
        description: The Helm release's name.
        type: str
      sandgate_registry:
        description: The host and path that the images go under, such as `registry.example.com/sandgate`.
        type: str
      sandgate_registry_username:
        description: The user that pushes. Empty means the login that buildah already has.
        type: str
      sandgate_registry_password:
        description: That user's password.
        type: str
        no_log: true
