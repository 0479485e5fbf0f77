import subprocess

import pytest

from sandgate.egress.config import ConfigError, load_config
from tests.unit.egress.running import Broker

CLEAN = """\
listen: 0.0.0.0:8080
audit_retention_days: 7
allow_networks: [10.0.0.1/32]
allow_private_hosts: [git.example.com]
upstream_proxy: http://proxy.example.com:3128
limits:
  connections_per_task: 5
"""


@pytest.fixture
def load(tmp_path):
    def load(content, **environment):
        (tmp_path / "egress.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return load_config(tmp_path / "egress.yaml", environment)

    return load


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace(": 7", ': "7"').replace(": 5", ": '5'"),
        CLEAN.replace("git.example.com", "Git.Example.COM.").replace("proxy.example", "PROXY.example"),
        CLEAN.replace("/32", "").replace(":3128", ":3128/"),
        f"---\n{CLEAN}llm:\n#  openai: {{}}\n",
    ],
)
def test_a_file_as_people_save_it(load, saved):
    assert load(saved) == load(CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("lisen:", "lisen: unknown key"),
        ("limits: {idle: 1}", "limits.idle: unknown key"),
        ("listen: 8080", "listen: expected address:port"),
        ("allow_networks: [10.0.0.1/8]", "allow_networks.0: .*host bits"),
        ("allow_networks: 10.0.0.0/8", "allow_networks: expected a list"),
        ("allow_private_hosts: ['*.example.com']", "allow_private_hosts.0: "),
        ("audit_retention_days: yes", "audit_retention_days: expected a number"),
        ("audit_retention_days: 0", "audit_retention_days: "),
        ("upstream_proxy: socks5://u:hunter2@proxy.example.com", "upstream_proxy: expected http://"),
        ("upstream_proxy: http://u:hunter2/x@proxy.example.com", "upstream_proxy: expected http://"),
        ("llm: {a: {upstream: nowhere}}", "llm.a: upstream must be a URL"),
        ("llm: {}\nllm: {}", "line 2: llm is given twice"),
        ("\ndatabase: postgresql://u:hunter2@db: [", "line 2: "),
        ("", "expected keys and values"),
        (b"# caf\xe9", "UTF-8"),
        pytest.param("[" * 5000, "YAML", id="deep"),
        pytest.param("#" * (2 << 20), "larger than", id="huge"),
    ],
)
def test_an_error_names_its_cause_and_no_password(load, content, message):
    with pytest.raises(ConfigError, match=message) as raised:
        load(content)
    assert "hunter2" not in str(raised.value)


def test_the_environment_overrides_settings_that_hold_passwords(load):
    config = load(
        CLEAN,
        SANDGATE_DATABASE_URL="postgresql://u:hunter2@db.example.com/x\n",
        SANDGATE_UPSTREAM_PROXY="http://u:hunter2%40@other.example.com:1\n",
    )
    assert config.database == "postgresql://u:hunter2@db.example.com/x"
    assert config.upstream_proxy == (("other.example.com", 1), "u:hunter2@", False)
    assert "other.example.com:1" in config.describe() and "hunter2" not in config.describe()


@pytest.mark.parametrize("fault", ["SANDGATE_API_KEY", "listen: cannot listen", "bogus: unknown key"])
def test_a_failed_start_is_one_line(tmp_path, site, fault):
    settings = {
        "SANDGATE_API_KEY": {"env": {"SANDGATE_API_KEY": ""}},
        "listen: cannot listen": {"listen": f"127.0.0.1:{site.port}"},
        "bogus: unknown key": {"bogus": 1},
    }
    broker = Broker(tmp_path, **settings[fault])
    ran = subprocess.run(
        [*broker.command, broker.config_file], env=broker.env, capture_output=True, text=True, timeout=60
    )
    [line] = ran.stderr.splitlines()
    assert ran.returncode != 0 and fault in line


@pytest.mark.parametrize(
    ("key", "settings", "fault"),
    [
        ("sk-hunter2\n", {}, None),
        ('"sk-hunter2"', {}, "llm.chat: key_file"),
        ("sk-hunter2", {"ca_file": __file__}, "llm.chat: ca_file"),
        ("sk-hunter2", {"database": "mysql://u:hunter2@db.example.com/x"}, "database: use"),
    ],
)
def test_the_check_finds_what_would_stop_the_start(tmp_path, key, settings, fault):
    (tmp_path / "key").write_text(key)
    route = {"upstream": "https://llm.example.com", "key_file": tmp_path / "key"}
    in_route, outside = (settings, {}) if "ca_file" in settings else ({}, settings)
    broker = Broker(tmp_path, llm={"chat": route | in_route}, **outside)
    ran = subprocess.run(
        [*broker.command, broker.config_file, "--check"], capture_output=True, text=True, timeout=60
    )
    assert (ran.returncode == 1 and fault in ran.stderr) if fault else ran.returncode == 0, ran.stderr
    assert "hunter2" not in ran.stdout + ran.stderr
    assert not (tmp_path / "egress.db").exists()
