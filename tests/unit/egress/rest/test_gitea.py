"""Real git, gh, pip, uv and npm, through the broker, to a real Gitea."""

import json
import random
import sys
import zipfile

import pytest

from tests.unit.egress.gitea import GIT, running_gitea
from tests.unit.egress.opening import Agent, opening_broker


@pytest.fixture(scope="module")
def gitea(folder):
    with running_gitea(folder) as gitea:
        yield gitea


@pytest.fixture(scope="module")
def broker(folder, gitea):
    (folder / "key").write_text(gitea.tokens["owner"])
    common = {"hosts": [gitea.host], "ca_file": folder / "upstream-ca.pem", "key_file": folder / "key"}
    credentials = {"gitea": common | {"preset": "gitea", "repositories": ["owner/app"]}}
    for preset in ("pypi", "npm"):
        credentials[preset] = common | {"preset": preset, "base_path": f"/api/packages/owner/{preset}"}
    credentials |= {f"{name}-write": each | {"access": "write"} for name, each in credentials.items()}
    with opening_broker(folder, credentials=credentials) as broker:
        yield broker


def cloned(broker, gitea, credential="gitea-write", *options, size=10):
    agent = Agent(broker, credentials=[credential])
    agent.run(*GIT, "clone", *options, f"{gitea.url}/owner/app.git")
    (agent.home / "app/data").write_bytes(random.Random(size).randbytes(size))
    agent.run(*GIT, "add", ".", cwd="app")
    agent.run(*GIT, "commit", "-m", "Add data", cwd="app")
    return agent


def push(agent, *arguments, ok=True):
    return agent.run(*GIT, "push", *arguments, cwd="app", ok=ok)


def test_clone_push_and_open_a_pull_request(broker, gitea):
    agent = cloned(broker, gitea, "gitea-write", "--depth=1", size=20 << 20)
    push(agent, "origin", "HEAD:agent/data")
    assert (
        gitea.refs("owner/app")["refs/heads/agent/data"]
        == agent.run(*GIT, "rev-parse", "HEAD", cwd="app").strip()
    )
    fields = ["-f", "head=agent/data", "-f", "base=main", "-f", "title=Data"]
    made = agent.run(
        "gh",
        "api",
        f"{gitea.url}/api/v1/repos/owner/app/pulls",
        *fields,
        GH_ENTERPRISE_TOKEN="none",
        GH_TOKEN="none",
    )
    assert json.loads(made)["user"]["login"] == "owner"
    merge = agent.http.post(f"{gitea.url}/api/v1/repos/owner/app/pulls/1/merge", json={"Do": "merge"})
    assert merge.status_code == 403
    assert ["refs/heads/agent/data"] in [record.get("refs") for record in agent.records(5)]
    assert "cannot be deleted" in push(agent, "origin", ":agent/data", ok=False)


@pytest.mark.parametrize(
    ("size", "arguments", "reason"),
    [
        (10, ["HEAD:main"], "sandgate: this credential allows pushes to the branches agent/**"),
        (20 << 20 | 1, ["HEAD:main"], "sandgate: this credential allows pushes to the branches agent/**"),
        (10, ["HEAD:refs/tags/agent/a"], "allows pushes to the branches"),
        (10, ["HEAD:refs/for/main/a"], "allows pushes to the branches"),
        (10, ["HEAD:agent/a", "HEAD:main"], "another ref of this push was refused"),
        (10, ["HEAD:agent/a", "-o", "repo.private=false"], "push options are not allowed"),
    ],
)
def test_git_prints_why_a_push_is_refused(broker, gitea, size, arguments, reason):
    before = gitea.refs("owner/app")
    agent = cloned(broker, gitea, "gitea-write", "--single-branch", size=size)
    assert reason in push(agent, "origin", *arguments, ok=False)
    assert gitea.refs("owner/app") == before


def test_reading_is_the_default(broker, gitea):
    agent = cloned(broker, gitea, "gitea", "--single-branch")
    assert "no push" in push(agent, "origin", "HEAD:agent/b", ok=False)
    assert agent.http.get(f"{gitea.url}/api/v1/repos/owner/app/raw/README.md").text.startswith("# app")
    assert (
        agent.http.post(f"{gitea.url}/api/v1/repos/owner/app/issues", json={"title": "a"}).status_code == 403
    )


def test_other_repositories_and_the_agents_own_token_lead_nowhere(broker, gitea):
    agent, token = cloned(broker, gitea, "gitea-write", "--single-branch"), gitea.tokens["stranger"]
    before = gitea.refs("stranger/drop", "stranger")
    assert "remote: sandgate: " in agent.run(*GIT, "clone", f"{gitea.url}/owner/secret.git", ok=False)
    push(agent, f"https://stranger:{token}@{gitea.host}/stranger/drop.git", "HEAD:agent/a", ok=False)
    assert gitea.refs("stranger/drop", "stranger") == before
    user = agent.http.get(
        f"{gitea.url}/api/v1/user?token={token}", headers={"Authorization": f"token {token}"}
    )
    assert user.json()["login"] == "owner"
    form = agent.http.post(f"{gitea.url}/api/v1/repos/owner/app/issues", data={"token": token, "title": "a"})
    assert form.status_code == 400


def test_pip_installs_and_only_a_writer_publishes(broker, gitea):
    index = f"{gitea.url}/api/packages/owner/pypi"
    reader, writer = (Agent(broker, credentials=[name]) for name in ("pypi", "pypi-write"))
    wheel = writer.home / "private-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("private.py", "")
        archive.writestr(
            "private-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: private\nVersion: 1.0\n"
        )
        archive.writestr("private-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("private-1.0.dist-info/RECORD", "")
    publish = ("uv", "publish", "--publish-url", index, "--token", "none", wheel)
    assert "403" in reader.run(*publish, ok=False)
    writer.run(*publish)
    reader.run(
        sys.executable,
        "-m",
        "pip",
        "--isolated",
        "install",
        "--disable-pip-version-check",
        "--cert=ca.pem",
        f"--index-url={index}/simple",
        "--target=site",
        "private",
    )
    assert (reader.home / "site/private.py").exists()
    assert writer.http.get(f"{gitea.url}/api/v1/user").status_code == 403


def test_npm_installs_and_only_a_writer_publishes(broker, gitea):
    index = f"//{gitea.host}/api/packages/owner/npm/"
    reader, writer = (Agent(broker, credentials=[name]) for name in ("npm", "npm-write"))
    npm = ("npm", f"--registry=https:{index}", f"--{index}:_authToken=none", "--no-update-notifier")
    (writer.home / "package.json").write_text('{"name": "@example/private", "version": "1.0.0", "files": []}')
    assert "outside the rules" in reader.run(*npm, "publish", writer.home, ok=False)
    writer.run(*npm, "publish")
    reader.run(*npm, "install", "--prefix=.", "@example/private")
    assert (reader.home / "node_modules/@example/private/package.json").exists()
