import json
import subprocess

import pytest
import yaml

from tests.chart.helm import production_values, render

PROVISIONER = 'namespace="agents",job="sandgate-provisioner"'
EGRESS = 'namespace="agents",job="sandgate-egress"'
# alert: (series, its values each minute when healthy, and when not)
ALERTS = {
    "SandgateProvisionerDown": (f"up{{{PROVISIONER}}}", "1x10", "0x10"),
    "SandgateSweepStalled": (
        f"sandgate_provisioner_last_sweep_timestamp_seconds{{{PROVISIONER}}}",
        "0+60x10",
        "0x10",
    ),
    "SandgateCreatesFailing": (
        f'sandgate_provisioner_creates_total{{{PROVISIONER},outcome="failed"}}',
        "5x10",
        "0+1x10",
    ),
    "SandgateLimitReached": (
        f'sandgate_provisioner_creates_total{{{PROVISIONER},outcome="limited"}}',
        "5x10",
        "0+1x10",
    ),
    "SandgateEgressDown": (f"up{{{EGRESS}}}", "1x10", "0x10"),
    "SandgateEgressStoreDown": (f"sandgate_egress_store_up{{{EGRESS}}}", "1x10", "0x10"),
    "SandgateAuditFilling": (f"sandgate_egress_audit_fill_ratio{{{EGRESS}}}", "0.5x10", "0.75x10"),
    "SandgateDiskFull": (f"sandgate_egress_disk_full{{{EGRESS}}}", "0x10", "1x10"),
    "SandgateAuditBacklog": (f"sandgate_egress_audit_buffered_records{{{EGRESS}}}", "9x10", "9000x10"),
}


@pytest.fixture(scope="module")
def manifests():
    return render(production_values())


def promtool(*arguments):
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def dashboard_queries(manifests):
    dashboard = json.loads(manifests["ConfigMap", "sandgate-dashboard"]["data"]["sandgate.json"])
    return [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]


def test_each_alert_fires_on_its_fault_and_not_before(manifests, tmp_path):
    rules = manifests["PrometheusRule", "sandgate"]["spec"]
    assert {rule["alert"] for rule in rules["groups"][0]["rules"]} == ALERTS.keys()
    cases = [
        {
            "interval": "1m",
            "input_series": [{"series": series, "values": values}],
            "promql_expr_test": [
                {
                    "expr": f'count(ALERTS{{alertname="{alert}",alertstate="firing"}}) or vector(0)',
                    "eval_time": "10m",
                    "exp_samples": [{"labels": "{}", "value": firing}],
                }
            ],
        }
        for alert, (series, *both) in ALERTS.items()
        for firing, values in enumerate(both)
    ]
    (tmp_path / "rules.yaml").write_text(yaml.dump(rules))
    (tmp_path / "cases.yaml").write_text(yaml.dump({"rule_files": ["rules.yaml"], "tests": cases}))
    promtool("check", "rules", tmp_path / "rules.yaml")
    promtool("test", "rules", tmp_path / "cases.yaml")


def test_dashboard_queries_parse(manifests, tmp_path):
    rules = [
        {"record": f"panel{index}", "expr": query.replace("$__rate_interval", "5m")}
        for index, query in enumerate(dashboard_queries(manifests))
    ]
    (tmp_path / "rules.yaml").write_text(yaml.dump({"groups": [{"name": "panels", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.yaml")


def test_service_monitor_names_a_port_of_both_services(manifests):
    (endpoint,) = manifests["ServiceMonitor", "sandgate"]["spec"]["endpoints"]
    for service in ("sandgate-provisioner", "sandgate-egress"):
        assert endpoint["port"] in [port["name"] for port in manifests["Service", service]["spec"]["ports"]]
