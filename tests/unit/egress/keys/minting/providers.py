"""Providers of tokens on loopback: oauthlib's OAuth 2 server, and a stand-in for GitHub's API."""

import asyncio
import secrets
from base64 import b64decode
from contextlib import asynccontextmanager
from types import SimpleNamespace
from urllib.parse import unquote_plus

import jwt
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from oauthlib.oauth2 import RequestValidator
from oauthlib.oauth2 import Server as OAuthServer

CLIENT_ID, CLIENT_SECRET = "made-up client", "made:up+secret"


@asynccontextmanager
async def serving(handler, **options):
    application = web.Application()
    application.router.add_route("*", "/{path:.*}", handler)
    server = Server(application)
    await server.start_server(**options)
    try:
        yield str(server.make_url("")).rstrip("/")
    finally:
        await server.close()


class OAuthProvider(RequestValidator):
    """Each refresh token works once. Other paths than /token are an API that echoes a valid token."""

    def __init__(self, seconds=3600, takes_basic=True):
        self.takes_basic = takes_basic
        self.refresh_tokens = {"made-up-refresh-token"}
        self.issued, self.calls = [], 0
        self.answering = asyncio.Event()
        self.answering.set()
        self._server = OAuthServer(self, token_expires_in=seconds)

    async def handle(self, request):
        if request.path != "/token":
            token = request.headers.get("Authorization", "").removeprefix("Bearer ")
            return web.Response(text=f"hello {token}", status=200 if token in self.issued else 401)
        self.calls += 1
        headers, body, status = self._server.create_token_response(
            str(request.url), request.method, await request.text(), dict(request.headers)
        )
        await self.answering.wait()
        return web.Response(text=body, status=status, headers=headers)

    def authenticate_client(self, request):
        login = request.client_id, request.client_secret
        if self.takes_basic:
            basic = b64decode(request.headers.get("Authorization", "").removeprefix("Basic "))
            login = tuple(map(unquote_plus, basic.decode().split(":")))
        request.client = SimpleNamespace(client_id=CLIENT_ID)
        return login == (CLIENT_ID, CLIENT_SECRET)

    def validate_grant_type(self, *_):
        return True

    def get_default_scopes(self, *_):
        return ["read"]

    get_original_scopes = get_default_scopes

    def validate_scopes(self, client_id, scopes, *_):
        return scopes == ["read"]

    def validate_refresh_token(self, refresh_token, *_):
        return refresh_token in self.refresh_tokens

    def save_bearer_token(self, token, request):
        self.issued.append(token["access_token"])
        if "refresh_token" in token:
            self.refresh_tokens = {token["refresh_token"]}


class GithubStandIn:
    """Installation 7 of app 12, on the account Acme."""

    def __init__(self, public_key):
        self.limits = {}  # by token
        self._public_key = jwt.Key.load(public_key, "RS256")

    async def handle(self, request):
        token = request.headers["Authorization"].removeprefix("Bearer ")
        try:
            claims = jwt.decode(token, self._public_key, ["RS256"], {"require": ["exp", "iat"]}, issuer="12")
        except jwt.InvalidTokenError:
            return web.json_response({"message": token}, status=401)
        assert claims["exp"] - claims["iat"] <= 600
        match request.method, request.path:
            case "GET", "/app/installations/7":
                permissions = {"contents": "write", "metadata": "read", "workflows": "write"}
                return web.json_response({"account": {"login": "Acme"}, "permissions": permissions})
            case "POST", "/app/installations/7/access_tokens":
                self.limits[token := f"ghs_{secrets.token_hex(18)}"] = await request.json()
                return web.json_response({"token": token}, status=201)
        return web.json_response({}, status=404)
