class ModuleDocFragment:
    DOCUMENTATION = """
options:
  target:
    description: The cluster and the release.
    type: dict
    required: true
    suboptions:
      kubeconfig: {description: The kubeconfig file; empty for the usual one., type: path, default: ""}
      context: {description: The context in it., type: str, required: true}
      namespace: {description: The release's namespace., type: str, required: true}
      release: {description: The release's name., type: str, required: true}
"""
