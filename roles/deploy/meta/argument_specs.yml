---
argument_specs:
  main:
    short_description: Deploy the chart
    options:
      sandgate_storage_claim:
        description: DeerFlow's home claim, `<release>-deer-flow-home`. Set this or the host path.
        type: str
      sandgate_storage_host_path:
        description: DeerFlow's data folder on the node, for a Gateway that has no claim.
        type: str
      sandgate_sandbox_image:
        description: The sandbox image. Empty means the chart's default.
        type: str
      sandgate_images:
        description: Images that are already published, as `broker` and `services`. With them nothing is built.
        type: dict
      sandgate_pull_username:
        description: The user that the cluster pulls as. Give one that can only read. Empty means no pull secret; the push login is never used.
        type: str
      sandgate_pull_password:
        description: That user's password.
        type: str
        no_log: true
      sandgate_api_key:
        description: The key that the Gateway sends. Empty means that the chart generates one.
        type: str
        no_log: true
      sandgate_database_url:
        description: A `postgresql://` URL for the egress broker. Empty means SQLite on a claim, with one replica.
        type: str
        no_log: true
      sandgate_route_keys:
        description: Shared keys by name, for the entries under `egress.credentials`, `egress.llm` and `egress.mcp` in the values.
        type: dict
        no_log: true
      sandgate_values:
        description: Further chart values. They win over the variables above. Ansible prints them, so keep secrets out.
        type: dict
      sandgate_chart:
        description: A packaged chart or an `oci://` reference. Empty means the chart that came with the playbook.
        type: str
      sandgate_timeout:
        description: Seconds to wait for the release to be ready, before it is rolled back.
        type: int
      sandgate_verify:
        description: Whether the deploy playbook ends with verification.
        type: bool
