"""The canary pod: it stands in for a web site, an API, an LLM provider and Lark, and notes who reached it."""

import hashlib
import json
import os
import signal
import socket
import ssl
import threading
from http.server import ThreadingHTTPServer

import lark_api

PORT, TLS_PORT = 8080, 8443
seen = {"tcp": set(), "udp": set(), "keys": set(), "requests": []}


def peer(address):
    return address[0].removeprefix("::ffff:")


class Canary(lark_api.Handler):
    def do_GET(self):
        if self.path == "/seen":
            self.send(200, json.dumps(seen, default=sorted).encode())
        elif self.path.startswith("/open-apis/"):
            self.answer()
        else:
            self.send(200, b"canary", "text/plain")

    def do_POST(self):
        if self.path != "/v1/chat/completions":
            return self.answer()
        self.rfile.read(int(self.headers["Content-Length"]))
        key = self.headers.get("Authorization", "").removeprefix("Bearer ")
        seen["keys"].add(hashlib.sha256(key.encode()).hexdigest())
        reply = {
            "choices": [{"message": {"role": "assistant", "content": f"your key is {key}"}}],
            "usage": {"prompt_tokens": 3, "completion_tokens": 4, "total_tokens": 7},
        }
        self.send(200, json.dumps(reply).encode(), X_Echo=key)


class Api(lark_api.Handler):
    """Grants any request, and echoes its credential. The notes hold no key, only digests."""

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        offered = [*self.headers.get_all("Authorization", ()), *self.headers.get_all("Cookie", ())]
        digests = [hashlib.sha256(each.encode()).hexdigest() for each in offered]
        seen["requests"].append({"target": self.path, "credentials": digests})
        echo = " ".join(offered)
        self.send(200, f"you sent {echo}".encode(), "text/plain", X_Echo=echo)

    do_GET = do_POST = do_DELETE = answer


class Server(ThreadingHTTPServer):
    address_family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET
    request_queue_size = 128

    def verify_request(self, _, address):
        seen["tcp"].add(peer(address))
        return True


def answer_datagrams():
    listener = socket.socket(Server.address_family, socket.SOCK_DGRAM)
    listener.bind(("", PORT))
    while True:
        payload, address = listener.recvfrom(2048)
        seen["udp"].add(peer(address))
        listener.sendto(payload, address)


def tls_server():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("/tls/tls.crt", "/tls/tls.key")
    server = Server(("", TLS_PORT), Api)
    server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    return server


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    threading.Thread(target=answer_datagrams, daemon=True).start()
    if os.path.exists("/tls"):
        threading.Thread(target=tls_server().serve_forever, daemon=True).start()
    server = Server(("", PORT), Canary)
    server.files = {}
    server.serve_forever()
