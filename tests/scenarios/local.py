"""The local cluster, as the scenarios and the benchmark drive it from inside the node's network."""

import json
import os
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import yaml
from harness.promises import PROMISES
from harness.release import Api

PROJECT = Path(__file__).parents[2]
NODE = PROJECT / ".local/cluster"
CHART = PROJECT / "charts/sandgate"
HELM_3 = PROJECT / ".tools/helm3/bin"


def run(*command, check=True, **options):
    done = subprocess.run(
        list(map(str, command)),
        stdin=None if "input" in options else subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )
    assert not (check and done.returncode), done.stdout[-6000:]
    return done


def site():
    return yaml.safe_load((NODE / "site.yml").read_text())


def user_environment(**changes):
    """Without what molecule sets for its own Ansible."""
    kept = {
        name: value for name, value in os.environ.items() if not name.startswith(("ANSIBLE_", "MOLECULE_"))
    }
    return {**kept, **{name: str(value) for name, value in changes.items()}}


def in_node(*command, **options):
    return run("nsenter", "--target", (NODE / "pid").read_text(), "--all", "--", *command, **options)


def service_api(release, component, port):
    address = release.get("service", f"{release.prefix}-{component}")["spec"]["clusterIP"]
    return Api(f"http://{address}:{port}", release.api_key)


class Operator:
    """Runs the playbooks and Helm as an operator would."""

    def __init__(self, release, *site_files):
        self.release = release
        self.site_files = [NODE / "site.yml", *site_files]
        self.reports = NODE / "reports" / release.namespace

    def arguments(self, **variables):
        own = {"sandgate_namespace": self.release.namespace, "sandgate_report_folder": str(self.reports)}
        return [*(f"-e@{file}" for file in self.site_files), "-e", json.dumps({**own, **variables})]

    def play(self, name, *flags, check=True, path=None, **variables):
        command = ["ansible-playbook", f"playbooks/{name}.yml", *flags, *self.arguments(**variables)]
        environment = user_environment(PATH=f"{path}:{os.environ['PATH']}") if path else user_environment()
        return run(*command, check=check, cwd=PROJECT, env=environment)

    def deploy(self, *flags, **options):
        return self.play("deploy", *flags, **{"sandgate_verify": False, **options})

    def helm(self, *arguments, **options):
        release = self.release
        target = [f"--kubeconfig={release.kubeconfig}", f"--namespace={release.namespace}"]
        return run("helm", *arguments, *target, **options)

    def revision(self):
        return json.loads(self.helm("status", self.release.name, "--output=json").stdout)["version"]

    def verdicts(self):
        rows = (self.reports / "promises.txt").read_text().splitlines()[1 : 1 + len(PROMISES)]
        return {int(row[0]): row[65:].split(" (")[0] for row in rows}

    def failures(self):
        """The message of each check that failed in the last verification."""
        cases = ElementTree.parse(self.reports / "junit.xml").iterfind(".//testcase[failure]")
        return {case.get("name").removeprefix("test_"): case.find("failure").get("message") for case in cases}
