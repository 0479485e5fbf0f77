---
requires_ansible: ">=2.22.0" # noqa: meta-runtime[unsupported-version] (the linter knows no release this new)
