---
argument_specs:
  main:
    short_description: Start a one-node cluster with a registry and stand-in images
    options: &options
      sandgate_local_folder:
        description: Where the cluster keeps its state. Not under /run, /var/lib or /var/log, which the node replaces.
        type: path
      sandgate_local_api_port:
        description: The API server's port on the host's loopback.
        type: int
      sandgate_local_registry_port:
        description: The registry's port on the host's loopback.
        type: int
  remove:
    short_description: Remove the local cluster
    options: *options
