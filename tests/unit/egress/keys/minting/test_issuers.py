import ssl
from contextlib import AsyncExitStack

import pytest
import trustme
from aiohttp import web
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from sandgate.contract.key_text import KeyFileError
from sandgate.egress.keys.minting.calls import MAX_ANSWER_BYTES, Caller
from sandgate.egress.keys.minting.github_app import GithubApp
from sandgate.egress.keys.minting.issuer import MintError
from sandgate.egress.keys.minting.oauth2 import ASSUMED_SECONDS, OAuth2
from sandgate.egress.keys.minting.settings import GithubAppSettings, OAuth2Settings
from tests.unit.egress.keys.minting.providers import (
    CLIENT_ID,
    CLIENT_SECRET,
    GithubStandIn,
    OAuthProvider,
    serving,
)

APP_KEY = rsa.generate_private_key(65537, 2048)
PEM = APP_KEY.private_bytes(
    serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
).decode()


def oauth2(url, caller=None, **settings):
    return OAuth2(
        OAuth2Settings(token_url=f"{url}/token", client_id=CLIENT_ID, **settings), caller or Caller()
    )


@pytest.mark.parametrize("takes_basic", [True, False])
async def test_client_credentials(takes_basic):
    provider = OAuthProvider(takes_basic=takes_basic)
    async with serving(provider.handle) as url:
        assert await oauth2(url, scope="read").mint(CLIENT_SECRET) == (provider.issued[0], 3600, None)
        with pytest.raises(MintError, match="401 invalid_client"):
            await oauth2(url).mint("wrong")
        with pytest.raises(MintError, match="400 invalid_scope"):
            await oauth2(url, scope="write").mint(CLIENT_SECRET)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ({"status": 307, "headers": {"Location": "/elsewhere"}}, "answered 307$"),
        ({"text": '{"error": "made-up-secret is wrong"}'}, "answered 200$"),
        ({"text": '{"access_token": "a\\r\\nb: c"}'}, "no usable token"),
        ({"text": "<html>"}, "no usable token"),
        ({"body": b" " * (MAX_ANSWER_BYTES + 1)}, "larger than"),
    ],
    ids=["redirect", "echo", "line break", "not json", "huge"],
)
async def test_a_bad_answer_is_named_and_not_quoted(answer, cause):
    async def handle(request):
        if request.path == "/token":
            return web.Response(**answer)
        return web.json_response({"access_token": "followed"})

    async with serving(handle) as url:
        with pytest.raises(MintError, match=cause):
            await oauth2(url).mint("made-up-secret")


async def test_the_providers_certificate_is_verified(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(ca_file := tmp_path / "ca.pem")
    async with serving(OAuthProvider().handle, ssl=context) as url:
        with pytest.raises(MintError, match="not trusted"):
            await oauth2(url).mint(CLIENT_SECRET)
        assert await oauth2(url, Caller(ca_files=(ca_file,))).mint(CLIENT_SECRET)


async def test_the_upstream_proxy_is_used_except_for_private_hosts():
    async def proxy(request):
        return web.json_response({"access_token": request.headers["Proxy-Authorization"].split()[1]})

    provider = OAuthProvider()
    async with serving(provider.handle) as url, serving(proxy) as proxy_url:
        proxy_url = proxy_url.replace("//", "//a:b@")
        assert await oauth2(url, Caller(proxy_url)).mint(CLIENT_SECRET) == ("YTpi", ASSUMED_SECONDS, None)
        minted = await oauth2(url, Caller(proxy_url, ["127.0.0.1"])).mint(CLIENT_SECRET)
        assert provider.issued == [minted.token]


@pytest.fixture
async def github():
    stand_in = GithubStandIn(APP_KEY.public_key())

    async def limits(repositories, writes, app_id=12, installation_id=7):
        settings = GithubAppSettings(app_id=app_id, installation_id=installation_id, api_url=url)
        app = GithubApp(settings, repositories, writes, Caller())
        minted = await app.mint(app.parse(PEM.replace("\n", "\r\n").encode()))
        return stand_in.limits[minted.token]

    async with AsyncExitStack() as stack:
        url = await stack.enter_async_context(serving(stand_in.handle))
        yield limits


async def test_an_installation_token_is_cut_down(github):
    reading = {"permissions": {"contents": "read", "metadata": "read"}}
    assert await github(["acme/site", "other/secret"], True) == {"repositories": ["site"]}
    assert await github(["acme/site"], False) == {"repositories": ["site"], **reading}
    assert await github(["acme/*"], False) == await github([], False) == reading


async def test_an_app_that_cannot_be_used_says_why(github):
    for arguments, cause in (
        ((["other/site"], True), "owns none"),
        (([], False, 13), "401: check app_id and the key$"),
        (([], False, 12, 8), "check installation_id"),
    ):
        with pytest.raises(MintError, match=cause):
            await github(*arguments)
    app = GithubApp(GithubAppSettings(app_id=1, installation_id=1), [], False, Caller())
    with pytest.raises(KeyFileError, match="RSA private key"):
        app.parse(PEM[:-200].encode())
