"""A real broker process, between a sandbox and oauthlib's server."""

import asyncio
import sqlite3
from contextlib import closing

import httpx
import pytest
import trustme
import yaml

from sandgate.egress.config import ConfigError, load_config
from sandgate.egress.server import prepare
from tests.unit.egress.keys.minting.providers import CLIENT_ID, CLIENT_SECRET, OAuthProvider, serving
from tests.unit.egress.keys.minting.test_issuers import PEM
from tests.unit.egress.running import running_broker


@pytest.fixture
def authority(tmp_path):
    made = trustme.CA()
    made.cert_pem.write_to_path(tmp_path / "tls.crt")
    made.private_key_pem.write_to_path(tmp_path / "tls.key")
    return {"cert_file": str(tmp_path / "tls.crt"), "key_file": str(tmp_path / "tls.key")}


async def test_a_users_refresh_token_serves_requests_and_is_never_shown(tmp_path, authority):
    def stored_tokens():
        with closing(sqlite3.connect(tmp_path / "egress.db")) as store:
            return store.execute("SELECT count(sealed) FROM vault WHERE name LIKE 'token/%'").fetchone()[0]

    provider = OAuthProvider()
    (tmp_path / "secret").write_text(CLIENT_SECRET)
    async with serving(provider.handle) as url:
        oauth2 = {"token_url": f"{url}/token", "client_id": CLIENT_ID, "grant": "refresh_token"}
        api = {"hosts": [url.removeprefix("http://")], "per_user": True, "allow_plain_http": True}
        api["oauth2"] = oauth2 | {"client_secret_file": tmp_path / "secret"}
        with running_broker(tmp_path, authority=authority, credentials={"api": api}) as broker:
            proxy = broker.proxy_url("a", broker.allow("a", user="alice", credentials=["api"]))
            key = "/broker/users/alice/credentials/api"
            async with httpx.AsyncClient(proxy=proxy, trust_env=False, timeout=30) as sandbox:
                broker.control.put(key, json={"value": "spent-refresh-token"}).raise_for_status()
                refused = await sandbox.get(url)
                assert (refused.status_code, refused.headers["X-Sandgate-Reason"]) == (502, "no token")
                assert "invalid_grant" in refused.text
                broker.control.put(key, json={"value": "made-up-refresh-token"}).raise_for_status()
                replies = await asyncio.gather(*(sandbox.get(url) for _ in range(10)))
                (token,) = provider.issued
                assert {(each.status_code, each.text) for each in replies} == {
                    (200, "hello " + "*" * len(token))
                }
                assert (provider.calls, stored_tokens()) == (2, 1)
                broker.control.delete(key).raise_for_status()
                assert ((await sandbox.get(url)).status_code, stored_tokens()) == (403, 0)
    left = b"".join(file.read_bytes() for file in tmp_path.glob("egress.*"))
    assert b"alice" in left
    assert not any(each.encode() in left for each in (token, "made-up-refresh", *provider.refresh_tokens))


def configured(tmp_path, authority, **settings):
    document = {"authority": authority, "credentials": {"code": settings}}
    (file := tmp_path / "egress.yaml").write_text(yaml.safe_dump(document))
    return load_config(file, {"SANDGATE_UPSTREAM_PROXY": "http://me:p%40ss@proxy.example.com:3128"})


APP = {"preset": "github", "github_app": {"app_id": 12, "installation_id": 7}, "per_user": True}
OAUTH = {"hosts": ["example.com"], "per_user": True}


def test_an_app_takes_a_pem_and_the_brokers_proxy(tmp_path, authority):
    (pem := tmp_path / "app.pem").write_text(PEM)
    config = configured(tmp_path, authority, **APP | {"per_user": False, "key_file": str(pem)})
    credential = prepare(config)[1]["credential", "code"].credential
    assert credential.key(None).value == PEM.strip().encode()
    assert credential.minter.caller.proxy_url == "http://me:p%40ss@proxy.example.com:3128"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (APP | {"per_user": False}, "needs a key"),
        (APP | {"preset": "gitlab"}, "github_app would have no effect"),
        (APP | {"repositories": ["acme/site-*"]}, "no other pattern"),
        (OAUTH | {"oauth2": {"token_url": "http://example.com", "client_id": "a"}}, "use https"),
        (
            OAUTH | {"oauth2": {"token_url": "https://a:b@example.com", "client_id": "a"}},
            "code.oauth2.token_url",
        ),
    ],
)
def test_unsafe_settings_are_named(tmp_path, authority, settings, cause):
    with pytest.raises(ConfigError, match=cause):
        configured(tmp_path, authority, **settings)
