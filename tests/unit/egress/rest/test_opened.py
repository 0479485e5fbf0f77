import gzip
import hashlib
import random
import ssl
from base64 import b64encode

import httpx
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect as websocket

from tests.unit.egress.opening import Agent, opening_broker
from tests.unit.egress.running import eventually
from tests.unit.egress.wire import Peer, connect, proxy_authorization

KEY = "tracker-key/0123456789+abcdefghijklmnop"
STARS = "Bearer " + "*" * len(KEY)


@pytest.fixture(scope="module")
def broker(folder, running_api):
    (folder / "key").write_text(KEY + "\n")
    (folder / "users").mkdir()
    (folder / "users/ada").write_text("key-of-the-first-user\n")
    hosts = {"hosts": [running_api.host], "ca_file": folder / "upstream-ca.pem"}
    keyed = hosts | {"key_file": folder / "key"}
    credentials = {
        "wide": keyed | {"allow": ["/**"]},
        "read": keyed,
        "comments": keyed | {"allow": ["GET /public/**", "POST /issues/*/comments"]},
        "keyless": hosts,
        "basic": keyed | {"username": "robot"},
        "query": keyed | {"query_parameter": "key"},
        "files": hosts | {"key_file": folder / "users/{user}"},
        "stored": hosts | {"per_user": True},
        "untrusted": keyed | {"ca_file": None},
        "github": keyed | {"preset": "github", "access": "write", "repositories": ["org/app"]},
        "gitlab": keyed | {"preset": "gitlab", "access": "write", "repositories": ["org/app"]},
        "any-github": keyed | {"preset": "github"},
    }
    route = {"upstream": f"{running_api.url}/v1", "ca_file": folder / "upstream-ca.pem", "per_user": True}
    with opening_broker(folder, credentials=credentials, llm={"chat": route}) as broker:
        yield broker


def granted(broker, *names, **policy):
    return Agent(broker, credentials=names, **policy)


def tunnel(agent, host, context=None):
    client = connect(agent.broker.port)
    client.send(f"CONNECT {host} HTTP/1.1\r\n{proxy_authorization(agent.id, agent.token)}\r\n")
    assert client.head().startswith("HTTP/1.1 200")
    return Peer((context or agent.context).wrap_socket(client.socket, server_hostname=host.split(":")[0]))


def store(broker, user, name, value):
    broker.control.put(f"/broker/users/{user}/credentials/{name}", json={"value": value}).raise_for_status()


def test_the_key_is_added_and_masked_and_the_record_has_the_path(broker, api):
    agent = granted(broker, "read", user="ada")
    reply = agent.http.get(f"{api.url}/@scope%2fname?page=secret")
    assert api.seen[0].headers["Authorization"] == f"Bearer {KEY}"
    assert reply.json()["key"] == reply.headers["X-Echo"] == STARS
    assert reply.json()["target"] == "/@scope%2fname?page=secret"
    assert "set-cookie" not in reply.headers
    (record,) = agent.records()
    wanted = {"method": "GET", "path": "/@scope%2fname", "credential": "read", "user": "ada", "status": 200}
    assert record.items() >= wanted.items()
    assert "secret" not in str(record)


@pytest.mark.parametrize("name", ["read", "keyless"])
def test_the_sandboxs_own_logins_are_dropped(broker, api, name):
    names = [
        "Authorization",
        "Cookie",
        "PRIVATE-TOKEN",
        "X_Api_Key",
        "X-Auth-Token",
        "Sudo",
        "Impersonate-User",
        "X-WEBAUTH-USER",
        "X-JFrog-Art-Api",
    ]
    headers = dict.fromkeys(names, "evil") | {"X-Continuation-Token": "kept"}
    query = "a=1&access_token=evil&T%4Fken=evil&b=2;private_token=evil&token[]=evil&page_token=kept"
    granted(broker, name).http.get(f"{api.url}/?{query}", headers=headers)
    assert "evil" not in str(api.seen[0].raw_headers)
    assert api.seen[0].headers["X-Continuation-Token"] == "kept"
    assert api.seen[0].raw_path == "/?a=1&page_token=kept"


def test_a_key_can_go_as_a_password_or_in_the_query(broker, api):
    login = b64encode(f"robot:{KEY}".encode()).decode()
    assert granted(broker, "basic").http.get(api.url).json()["key"] == "Basic " + "*" * len(login)
    assert api.seen[0].headers["Authorization"] == f"Basic {login}"
    reply = granted(broker, "query").http.get(f"{api.url}/?key=evil&a=1")
    assert dict(api.seen[1].query) == {"key": KEY, "a": "1"}
    assert "0123456789" not in reply.text


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("GET /public/a%20b", 200),
        ("POST /issues/1/comments", 200),
        ("DELETE /issues/1/comments", 403),
        ("GET /private", 403),
        ("GET /public/../private", 403),
        ("GET /public/%2e%2e/private", 403),
        ("GET /public/..;/private", 403),
        ("POST /issues/1%2Fclose%3F/comments", 403),
        ("GET https://other.example.com/public/a", 400),
    ],
)
def test_rules(broker, api, line, status):
    agent = granted(broker, "comments")
    answer, text = tunnel(agent, api.host).send(f"{line} HTTP/1.1\r\nHost: {api.host}\r\n\r\n").reply()
    assert (answer, len(api.seen)) == (status, status == 200)
    if line == "GET /private":
        assert "GET '/private'" in text and "GET /public/**; POST /issues/*/comments" in text
        assert agent.records()[0].items() >= {"decision": "deny", "path": "/private"}.items()


def test_the_default_is_read_only_even_on_a_listed_host_and_by_absolute_url(broker, api):
    agent = Agent(broker, api.host, credentials=["read"])
    assert agent.http.post(api.url).status_code == 403
    assert agent.http.get(f"http://{api.host}/").status_code == 403
    login = proxy_authorization(agent.id, agent.token)
    assert connect(broker.port).send(f"POST {api.url}/ HTTP/1.1\r\n{login}\r\n").reply()[0] == 403
    assert not api.seen
    assert connect(broker.port).send(f"GET {api.url}/ HTTP/1.1\r\n{login}\r\n").reply()[0] == 200
    assert api.seen[0].headers["Authorization"] == f"Bearer {KEY}"


def test_another_host_in_the_tunnel_is_refused(broker, api):
    agent = Agent(broker, api.other, credentials=["read"])
    for hosts in (api.other, f"{api.host}\r\nHost: {api.other}", "api.example.com:1"):
        assert tunnel(agent, api.host).send(f"GET / HTTP/1.1\r\nHost: {hosts}\r\n\r\n").reply()[0] in (
            400,
            421,
        )
    assert not api.seen


def test_only_the_hosts_of_a_granted_credential_are_opened(broker, api, folder):
    upstreams = ssl.create_default_context(cafile=folder / "upstream-ca.pem")
    for agent, host in (
        (Agent(broker, api.other, credentials=["read"]), api.other),
        (Agent(broker, api.host), api.host),
    ):
        assert tunnel(agent, host, upstreams).send("GET / HTTP/1.1\r\nHost: a\r\n\r\n").reply()[0] == 200
        assert "Authorization" not in api.seen[-1].headers
    with pytest.raises(httpx.ProxyError, match="403"):
        Agent(broker).http.get(api.url)
    agent = granted(broker, "read")
    with pytest.raises(ssl.SSLCertVerificationError):
        tunnel(agent, api.host, upstreams)
    assert "does not trust the authority" in agent.records()[0]["reason"]


def test_a_closed_tunnel_ends_when_its_host_gets_rules(broker, api, folder):
    agent = Agent(broker, api.host)
    closed = tunnel(agent, api.host, ssl.create_default_context(cafile=folder / "upstream-ca.pem"))
    broker.allow(agent.id, api.host, credentials=["read"])
    assert closed.is_cut()


def test_the_upstream_is_verified(broker, api):
    reply = granted(broker, "untrusted").http.get(api.url)
    assert (reply.status_code, api.seen) == (502, [])
    assert "not trusted" in reply.text


def test_the_key_does_not_follow_a_redirect(broker, api):
    agent = granted(broker, "read")
    reply = agent.http.get(f"{api.url}/redirect", params={"to": f"https://{api.other}/"})
    assert reply.status_code == 302 and len(api.seen) == 1
    assert reply.headers["Location"].startswith(f"https://{api.other}/?was=***")


def test_replies_keep_their_length_and_are_masked_at_any_size(broker, api):
    agent = granted(broker, "read")
    reply = agent.http.get(f"{api.url}/large")
    assert reply.content == (bytes(range(256)) * 100 + STARS.encode()) * 1000
    assert agent.http.head(f"{api.url}/large").headers["Content-Length"] == reply.headers["Content-Length"]
    assert agent.http.get(f"{api.url}/gzip").text == STARS


def test_ranges_pass_only_where_no_key_could_be_cut_in_pieces(broker, api):
    for name, status in (("keyless", 206), ("read", 200)):
        assert (
            granted(broker, name).http.get(f"{api.url}/file", headers={"Range": "bytes=0-5"}).status_code
            == status
        )


@pytest.mark.parametrize("chunked", [False, True])
def test_an_upload_streams_past_the_size_that_a_route_holds(broker, api, chunked):
    body = gzip.compress(random.Random(1).randbytes(40 << 20), 0)
    content = (body[at : at + 100_000] for at in range(0, len(body), 100_000)) if chunked else body
    reply = granted(broker, "wide").http.put(api.url, content=content, headers={"Content-Encoding": "gzip"})
    assert reply.json()["sha256"] == hashlib.sha256(body).hexdigest()
    assert api.seen[0].headers["Content-Encoding"] == "gzip"


def test_websockets_are_masked_and_end_with_the_task(broker, api):
    agent = granted(broker, "wide")
    with websocket(f"wss://{api.host}/socket", proxy=agent.proxy, ssl=agent.context, max_size=None) as socket:
        for message in ("KEY", "", "é" * 100 + "KEY", "padding KEY" * 100_000):
            socket.send(message)
            assert socket.recv(20) == message.replace("KEY", STARS)
        assert socket.ping().wait(20)
        broker.revoke(agent.id)
        with pytest.raises(ConnectionClosed):
            socket.recv(20)
    assert agent.records()[-1].items() >= {"status": 101, "path": "/socket", "reason": "policy ended"}.items()


def test_a_websocket_is_not_reading(broker, api):
    agent = granted(broker, "read")
    with pytest.raises(InvalidStatus, match="403"):
        websocket(f"wss://{api.host}/socket", proxy=agent.proxy, ssl=agent.context).close()
    assert not api.seen


def test_each_user_has_their_own_file(broker, api):
    granted(broker, "files", user="ada").http.get(api.url)
    assert api.seen.pop().headers["Authorization"] == "Bearer key-of-the-first-user"
    for policy in ({"user": "bob"}, {}):
        reply = granted(broker, "files", **policy).http.get(api.url)
        assert (reply.status_code, reply.headers["X-Sandgate-Reason"], api.seen) == (403, "no key", [])
    assert broker.control.post("/broker/tasks/t/policy", json={"user": "../key"}).status_code == 400


def test_a_stored_key_serves_its_user_and_a_change_counts_at_once(broker, api):
    ada, bob = (granted(broker, "stored", user=user) for user in ("ada", "bob"))
    for key in ("first-stored-key", "second-stored-key"):
        store(broker, "ada", "stored", key)
        ada.http.get(api.url)
        assert api.seen.pop().headers["Authorization"] == f"Bearer {key}"
    assert "sandgate credential set bob stored" in bob.http.get(api.url).text
    with ada.http.stream("GET", f"{api.url}/events") as reply:
        lines = reply.iter_lines()
        assert next(lines) == "Bearer " + "*" * len(key)
        broker.control.delete("/broker/users/ada/credentials/stored").raise_for_status()
        with pytest.raises(httpx.TransportError):
            next(lines)
    assert ada.http.get(api.url).status_code == 403


def test_an_open_tunnel_follows_its_task(broker, api):
    agent = granted(broker, "read")
    request = f"GET / HTTP/1.1\r\nHost: {api.host}\r\n\r\n"
    first, second = tunnel(agent, api.host), tunnel(agent, api.host)
    assert first.send(request).reply()[0] == 200
    broker.allow(agent.id)
    assert first.send(request).reply()[0] == 403
    broker.revoke(agent.id)
    assert second.send(request).reply()[0] == 407
    assert len(api.seen) == 1


def test_a_route_works_by_its_real_url_with_the_users_key_and_the_same_limits(broker, api):
    store(broker, "ada", "llm.chat", "the-users-provider-key")
    agent = Agent(broker, llm=["chat"], llm_models=["small"], user="ada")
    url = f"{api.url}/v1/chat/completions"
    assert agent.http.post(url, json={"model": "large"}).json()["error"]["type"] == "permission_error"
    assert agent.http.post(url, json={"model": "small"}).json()["target"] == "/v1/chat/completions"
    assert [each.headers["Authorization"] for each in api.seen] == ["Bearer the-users-provider-key"]
    assert agent.records(2)[1].items() >= {"route": "chat", "model": "small"}.items()


@pytest.mark.parametrize(
    ("name", "path", "body", "status"),
    [
        ("github", "/repos/org/app/pulls", {"head": "agent/a", "body": "/merge"}, 200),
        ("github", "/repos/org/app/pulls", {"Head": "fork:main"}, 403),
        ("github", "/repos/org/app/issues", {"Token": "evil"}, 403),
        ("github", "/repos/org/app/issues?title=a", {}, 403),
        ("github", "/repos/org/app/issues", ["a"], 400),
        ("github", "/graphql", {"query": "{viewer{login}}"}, 403),
        ("any-github", "/graphql", {"query": "{viewer{login}}"}, 200),
        ("any-github", "/graphql", {"query": "mutation{deleteRef}"}, 403),
        ("any-github", "/graphql", {"query": ["mutation{deleteRef}"]}, 403),
        ("any-github", "/graphql", {"query": "{repository{a:tempCloneToken}}"}, 403),
        ("gitlab", "/api/v4/projects/org%2Fapp/merge_requests", {"description": "See\n/usr/bin"}, 200),
        ("gitlab", "/api/v4/projects/org%2Fapp/merge_requests", {"description": "Done\n/me\rrge"}, 403),
        ("gitlab", "/api/v4/projects/org%2Fapp/merge_requests", {"target_project_id": 5}, 403),
        ("gitlab", "/api/v4/projects/org%2Fapp/issues/1/notes", {"body": "/move evil/app"}, 403),
    ],
)
def test_a_code_hosts_fields_cannot_get_round_its_rules(broker, api, name, path, body, status):
    reply = granted(broker, name).http.post(api.url + path, json=body)
    assert (reply.status_code, len(api.seen)) == (status, status == 200)


def test_a_token_in_a_code_hosts_reply_is_hidden(broker, api):
    for name, shown in (("github", "****"), ("read", "AB12")):
        assert granted(broker, name).http.get(f"{api.url}/repos/org/app").json()["temp_clone_token"] == shown


def test_a_hosts_certificate_is_made_once(broker, api):
    certificates = {tunnel(granted(broker, "read"), api.host).socket.getpeercert(True) for _ in range(2)}
    assert len(certificates) == 1


def test_no_key_is_in_the_logs_or_the_store(broker, api):
    store(broker, "ada", "stored", "a-key-to-look-for")
    agent = granted(broker, "stored", user="ada")
    agent.http.get(api.url)
    eventually(lambda: agent.id in broker.stdout.read_text())
    kept = b"".join(path.read_bytes() for path in broker.folder.glob("egress.*"))
    assert agent.id.encode() in kept
    authority = (broker.folder / "tls.key").read_bytes().splitlines()[1]
    assert not any(secret in kept for secret in (KEY.encode(), b"a-key-to-look-for", authority))
