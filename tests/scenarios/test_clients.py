"""Stock clients reach a listed host with no proxy setting, and real agents use their routes."""

import json
import shlex

import pytest
from harness.release import Api, wait_for
from local import NODE, PROJECT

LISTED, UNLISTED = "listed.clients.svc", "unlisted.clients.svc"
CA = "/etc/sandgate/ca-added.pem"  # the servers have a private authority, which is all that a client is told
WS = PROJECT / ".tools/npm/lib/node_modules/ws"
POM = (
    "<project><modelVersion>4.0.0</modelVersion><artifactId>app</artifactId>"
    "<parent><groupId>example</groupId><artifactId>probe</artifactId><version>1</version></parent>"
    "<repositories><repository><id>central</id><url>https://$HOST/maven</url></repository></repositories>"
    "</project>"
)
AIOHTTP = """import aiohttp, asyncio
async def main():
    async with aiohttp.ClientSession() as session, session.get('http://$HOST/hello.txt') as reply:
        print(await reply.text())
asyncio.run(main())"""
# Each prints "hello" if it got through.
CLIENTS = {
    "curl": f"curl -sS --cacert {CA} https://$HOST/hello.txt",
    "git-https": f"git -c http.sslCAInfo={CA} clone -q https://$HOST/app && cat app/hello.txt",
    "git-ssh": "git -c core.sshCommand='ssh -oStrictHostKeyChecking=no' clone -q gem@$HOST:/srv/app"
    " && cat app/hello.txt",
    "pip": f"pip install -q --retries 0 --cert {CA} -i https://$HOST/pypi -t . probe0 && python3 -m probe0",
    "uv": "uv pip install -q --python /usr/bin/python3 -i http://$HOST/pypi --target . probe0"
    " && python3 -m probe0",
    "npm": "npm install -s --no-audit --fetch-retries 0 --registry http://$HOST/npm probe0"
    " && node -r probe0 -e 0",
    "yarn": 'echo {} >package.json && printf "npmRegistryServer: http://$HOST/npm\\nhttpRetry: 0\\n'
    'unsafeHttpWhitelist: [$HOST]\\n" >.yarnrc.yml && yarn add probe0 >&2 && yarn node -r probe0 -e 0',
    "maven": f'echo "{POM}" >pom.xml && mvn -q -Dmaven.repo.local=repository'
    " -Djavax.net.ssl.trustStore=/etc/sandgate/ca-bundle.jks validate >&2 && echo hello",
    "apt-get": 'echo "deb [trusted=yes] http://$HOST/apt ./" | sudo tee /etc/apt/sources.list >&2 &&'
    " sudo apt-get -qq -oAcquire::Retries=0 --error-on=any update && sudo apt-get -qq install probe >&2"
    " && cat /opt/hello.txt && sudo dpkg --remove probe >&2",
    "node-fetch": "node -e \"fetch('http://$HOST/hello.txt').then(reply => reply.text()).then(console.log)\"",
    "node-ws": f"node -e \"new (require('{WS}'))('ws://$HOST/ws')"
    ".on('message', text => { console.log(String(text)); process.exit() })\"",
    "aiohttp": f'python3 -c "{AIOHTTP}"',
    "go": "kubectl --server http://$HOST get --raw /hello.txt",
    "psql": "psql -h $HOST -U postgres -Atc \"select 'hello'\"",
    "chromium": "chromium-headless-shell --no-sandbox --disable-gpu --disable-background-networking"
    " --dump-dom http://$HOST/index.html",
}


@pytest.fixture(scope="module")
def agent(release, default_sandbox):
    release.kubectl("wait", "--for=condition=Ready", "pod/servers", "--timeout=180s")
    return default_sandbox


def run(sandbox, script, emptied=False):
    """As the Gateway runs an agent's command, in a new home."""
    start = 'env -i PATH="$PATH" HOME="$HOME"' if emptied else ""
    command = f"export HOME=$(mktemp -d) && cd && {start} timeout 120 bash -c {shlex.quote(script)}"
    return Api(sandbox.url, "").ok("POST", "/v1/bash/exec", {"command": command})["data"]


@pytest.mark.parametrize("emptied", [False, True], ids=["as the pod has it", "env -i"])
@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_reaches_a_listed_host_and_no_other(agent, egress, client, emptied):
    def refusals():
        page = egress.ok("GET", f"/broker/tasks/{agent.id}/audit?decision=deny&limit=10000")
        return sum(record["host"] == UNLISTED for record in page["records"])

    done = run(agent, f"HOST={LISTED}; {CLIENTS[client]}", emptied)
    assert done["exit_code"] == 0 and "hello" in done["stdout"], done
    before = refusals()
    done = run(agent, f"HOST={UNLISTED}; {CLIENTS[client]}", emptied)
    assert done["exit_code"] != 124 and "hello" not in done["stdout"], done
    wait_for("the broker's refusal", lambda: refusals() > before, seconds=10)


def test_a_refused_name_reaches_no_resolver(agent, egress, audit, mark):
    agent.allow(egress, f"allowed-{mark}.example.com")
    run(agent, f"curl refused-{mark}.example.com; curl allowed-{mark}.example.com", emptied=True)
    audit(agent.id, method="DNS", host=f"refused-{mark}.example.com")
    log = NODE / "log/coredns"
    wait_for("the broker's own look-up", lambda: f"allowed-{mark}" in log.read_text(), seconds=10)
    assert f"refused-{mark}" not in log.read_text()


@pytest.mark.parametrize("host", ["0.0.0.0", "localhost", "$HOSTNAME", "$(hostname -i)"])
def test_calls_to_the_sandboxs_own_server_stay_local(agent, host):
    assert json.loads(run(agent, f"curl -sS http://{host}:8080/v1/sandbox")["stdout"])["success"]


@pytest.mark.parametrize(
    ("command", "route"),
    [
        ("claude --print '{}' --allowedTools Bash", "claude"),
        ("codex exec --skip-git-repo-check --sandbox danger-full-access '{}'", "codex"),
    ],
)
def test_an_agent_finishes_a_task_with_a_tool_call(agent, audit, command, route):
    done = run(agent, command.format("run: expr 40000 + 2 | tee result;") + " && cat result")
    *_, answer, result = done["stdout"].splitlines() or [done]
    assert answer.startswith("finished: ") and "40002" in answer and result == "40002", done
    assert len(audit(agent.id, route=route, status=200, output_tokens=7)) >= 1


def test_claude_codes_fetch_tool_works_with_one_setting(agent):
    fetch = f"claude --print 'fetch: https://{LISTED}/hello.txt;' --allowedTools WebFetch"
    assert "hello\\" not in run(agent, fetch)["stdout"]
    done = run(agent, fetch + """ --settings '{"skipWebFetchPreflight": true}'""")
    assert "hello\\" in done["stdout"], done
