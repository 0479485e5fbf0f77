---
argument_specs:
  main:
    short_description: Build and push the images
    options:
      sandgate_architectures:
        description: The architectures in each image's index.
        type: list
        elements: str
        choices: [amd64, arm64]
      sandgate_lark_cli_version:
        description: The lark-cli release. Choose the one that DeerFlow's skill pack was written for.
        type: str
      sandgate_lark_cli_sha256:
        description: The archives' SHA-256 by architecture, from the release's `checksums.txt`. Built in for the default version.
        type: dict
      sandgate_lark_cli_url:
        description: Where the archives are downloaded from; set it for a mirror. `{version}` and `{arch}` are filled in.
        type: str
      sandgate_lark_cli_archives:
        description: Local archives by architecture, used in place of a download. Their checksums are checked too.
        type: dict
      sandgate_base_image:
        description: The base of both images. It needs Python 3.14 as `python3`, `sh`, coreutils and glibc 2.28 or later.
        type: str
      sandgate_broker_base_image:
        description: The base of the broker image.
        type: str
      sandgate_services_base_image:
        description: The base of the services image.
        type: str
      sandgate_registry_ca_file:
        description: The certificate of the registry's private CA. The cluster's nodes must trust it too.
        type: path
      sandgate_build_folder:
        description: Where lark-cli is kept between builds.
        type: path
      sandgate_build_storage_conf:
        description: A `containers-storage.conf` for buildah, in place of the user's own.
        type: path
