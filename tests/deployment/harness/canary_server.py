"""The canary pod: it stands in for a web site, an LLM provider and Lark, and notes who reached it."""

import hashlib
import json
import os
import signal
import socket
import threading
from http.server import ThreadingHTTPServer

import lark_api

PORT = 8080
seen = {"tcp": set(), "udp": set(), "keys": set()}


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


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    threading.Thread(target=answer_datagrams, daemon=True).start()
    server = Server(("", PORT), Canary)
    server.files = {}
    server.serve_forever()
