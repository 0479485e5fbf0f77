"""Stands in for the kubelet: lays out the egress broker's keys as a pod's spec mounts them."""

import json
import subprocess
import sys

import yaml

from sandgate.provisioner import certificates
from tests.chart.helm import containers


def with_keys_in(folder, spec, config):
    """The configuration, with its paths moved under `folder`."""
    authority = certificates.authority()
    volumes = {volume["name"]: volume for volume in spec["volumes"]}
    for mount in containers(spec)["egress"]["volumeMounts"]:
        root = folder / mount["mountPath"].lstrip("/")
        root.mkdir(parents=True, exist_ok=True)
        for source in volumes[mount["name"]].get("projected", {}).get("sources", ()):
            for item in next(iter(source.values())).get("items", ()):
                file = root / item["path"]
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(
                    authority.get("tls" + file.suffix, "a-key-of-more-than-thirty-two:characters")
                )
    text = json.dumps(config)
    for root in ("/keys/", "/user-keys/"):
        text = text.replace(f'"{root}', f'"{folder}{root}')
    return json.loads(text)


def check_egress(manifests, folder):
    """Runs the egress container of the check before an upgrade."""
    hook = manifests["Pod", "sandgate-image-check"]
    config = yaml.safe_load(hook["metadata"]["annotations"]["sandgate.dev/egress-config"])
    (folder / "egress.yaml").write_text(json.dumps(with_keys_in(folder, hook["spec"], config)))
    arguments = [
        each.replace("/etc/sandgate", str(folder)) for each in containers(hook["spec"])["egress"]["args"]
    ]
    return subprocess.run([sys.executable, "-m", "sandgate", *arguments], capture_output=True, text=True)
