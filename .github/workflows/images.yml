---
# Publishes both images through the images role.
# Set the repository variable REGISTRY and the secrets REGISTRY_USERNAME and REGISTRY_PASSWORD.
name: Publish images

"on":
  push:
    tags: ["v*"]
  workflow_dispatch:
    inputs:
      lark_cli_version:
        description: lark-cli release (empty for the default)
      sha256_amd64:
        description: SHA-256 of its linux-amd64 archive
      sha256_arm64:
        description: SHA-256 of its linux-arm64 archive

permissions:
  contents: read

concurrency: images

jobs:
  publish:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - name: Install the tools
        run: |
          sudo apt-get update && sudo apt-get install --yes buildah skopeo
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install --constraint requirements/dev.txt ansible-core uv
          echo "$RUNNER_TEMP/venv/bin" >>"$GITHUB_PATH"
      - name: Build and push
        run: ansible-playbook playbooks/images.yml -e @.github/site.yml
        env:
          REGISTRY: ${{ vars.REGISTRY }}
          REGISTRY_USERNAME: ${{ secrets.REGISTRY_USERNAME }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
          LARK_CLI_VERSION: ${{ inputs.lark_cli_version }}
          SHA256_AMD64: ${{ inputs.sha256_amd64 }}
          SHA256_ARM64: ${{ inputs.sha256_arm64 }}
