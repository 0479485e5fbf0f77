"""Runs Helm on the chart."""

import json
import shutil
import subprocess
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
CHART = ROOT / "charts/sandgate"
HELMS = {3: str(ROOT / ".tools/helm3/bin/helm"), 4: shutil.which("helm") or "helm"}
HOST_PATH = {"claim": "", "hostPath": "/srv/deer.flow/"}


class HelmError(Exception):
    pass


def helm(*arguments, values=None, version=4):
    """`values` go on top of ci/default-values.yaml."""
    files = [] if values is None else ["-f", CHART / "ci/default-values.yaml", "-f", "-"]
    done = subprocess.run(
        [HELMS[version], *arguments, *files], input=json.dumps(values), capture_output=True, text=True
    )
    if done.returncode:
        raise HelmError(done.stderr + done.stdout)
    return done.stdout


class Manifests(dict):
    """Objects by (kind, name)."""

    @classmethod
    def parse(cls, text):
        objects = filter(None, yaml.load_all(text, yaml.CSafeLoader))
        return cls({(each["kind"], each["metadata"]["name"]): each for each in objects})

    @property
    def pod_template(self):
        return self["PodTemplate", "sandgate-sandbox"]

    def config(self, component):
        return yaml.safe_load(self["ConfigMap", f"sandgate-{component}"]["data"][f"{component}.yaml"])


def render(values=None, *, version=4, release="sandgate"):
    arguments = ("template", release, CHART, "--namespace", "agents", "--kube-version", "1.30.0")
    return Manifests.parse(helm(*arguments, values=values or {}, version=version))


def production_values():
    return yaml.safe_load((CHART / "ci/production-values.yaml").read_text())


def containers(pod_spec):
    return {each["name"]: each for each in (*pod_spec.get("initContainers", ()), *pod_spec["containers"])}


def variables(container):
    return {each["name"]: each.get("value", each.get("valueFrom")) for each in container.get("env") or ()}
