import asyncio
import gzip
import hashlib
import ssl
import threading

import pytest
from aiohttp import WSMsgType, web

from tests.unit.egress.opening import write_server_certificate


class Api:
    """A stand-in for a service that echoes keys in every way that it can."""

    def __init__(self):
        self.seen = []

    async def handle(self, request):
        self.seen.append(request)
        key = request.headers.get("Authorization", "")
        match request.path:
            case "/socket":
                return await self.socket(request, key)
            case "/redirect":
                raise web.HTTPFound(f"{request.query['to']}?was={key.split()[-1]}")
            case "/gzip":
                return web.Response(body=gzip.compress(key.encode()), headers={"Content-Encoding": "gzip"})
            case "/large":
                return web.Response(body=(bytes(range(256)) * 100 + key.encode()) * 1000)
            case "/file":
                return web.FileResponse(__file__)
            case "/events":
                response = web.StreamResponse()
                await response.prepare(request)
                await response.write(f"{key}\n".encode())
                await asyncio.sleep(30)
        digest = hashlib.sha256()
        async for piece in request.content.iter_any():
            digest.update(piece)
        echo = {
            "key": key,
            "target": request.raw_path,
            "sha256": digest.hexdigest(),
            "temp_clone_token": "AB12",
        }
        return web.json_response(echo, headers={"X-Echo": key, "Set-Cookie": "session=1"})

    async def socket(self, request, key):
        socket = web.WebSocketResponse(max_msg_size=0)
        await socket.prepare(request)
        async for message in socket:
            if message.type == WSMsgType.TEXT:
                await socket.send_str(message.data.replace("KEY", key))
        return socket


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("opening")
    write_server_certificate(folder)
    return folder


@pytest.fixture(scope="module")
def running_api(folder):
    api, loop = Api(), asyncio.new_event_loop()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.pem")

    async def start():
        runner = web.ServerRunner(web.Server(api.handle, auto_decompress=False), shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
        return runner

    runner = loop.run_until_complete(start())
    api.port = runner.addresses[0][1]
    api.host, api.other = f"api.example.com:{api.port}", f"other.example.com:{api.port}"
    api.url = f"https://{api.host}"
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    yield api
    asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result(30)
    loop.call_soon_threadsafe(loop.stop)
    thread.join()


@pytest.fixture
def api(running_api):
    running_api.seen.clear()
    return running_api
