"""The chart judges host and command rules by the contract's definition."""

import json
import re
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandgate.contract.hosts import RuleError, normalise_rule
from tests.chart.helm import CHART, ROOT, containers, render

RULES = (CHART / "files/rules.json").read_text()
PIECES = [
    "*.",
    "example",
    ".",
    "com",
    "co.uk",
    "co.de",
    ":",
    "443",
    "0",
    "[",
    "]",
    "fd00::a",
    "bücher",
    " ",
    "_",
]


def test_the_charts_patterns_are_generated_from_the_contract():
    generated = subprocess.check_output([sys.executable, ROOT / "scripts/chart_rules.py"], text=True)
    assert generated == RULES, "run make reference"


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join))
def test_the_chart_refuses_no_host_rule_that_the_contract_accepts(rule):
    if any(re.search(each["refuse"], rule.strip()) for each in json.loads(RULES)["host"]):
        with pytest.raises(RuleError):
            normalise_rule(rule)


def test_helm_accepts_every_form_of_a_good_rule():
    good = [
        " Example.COM. ",
        "*.example.co.uk",
        "*.co.de",
        "[fd00::a]:8443",
        "[::1]",
        "bücher.example.com:65535",
    ]
    assert list(map(normalise_rule, good))
    render(
        {"egress": {"allowHosts": good}, "lark": {"denyCommands": ["api DELETE /open-apis/im", "mail +send"]}}
    )


@pytest.mark.parametrize(("rule", "exit_code"), [("*.example.ltd.uk", 0), ("*.ltd.uk", 1), ("0x7f.1", 1)])
def test_the_hook_refuses_what_no_pattern_can(rule, exit_code, tmp_path):
    hook = render({"egress": {"allowHosts": [rule]}})["Pod", "sandgate-image-check"]
    annotations = hook["metadata"]["annotations"]
    assert annotations["helm.sh/hook"] == "pre-install,pre-upgrade"
    (tmp_path / "provisioner.yaml").write_text(annotations["sandgate.dev/provisioner-config"])
    arguments = [
        each.replace("/etc/sandgate", str(tmp_path))
        for each in containers(hook["spec"])["provisioner"]["args"]
    ]
    done = subprocess.run([sys.executable, "-m", "sandgate", *arguments], capture_output=True, text=True)
    assert (done.returncode, rule in done.stderr) == (exit_code, bool(exit_code))
