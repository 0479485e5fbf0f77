"""A stand-in for the all-in-one-sandbox image's server: the two calls that DeerFlow's Gateway depends on.

Like the real image it starts as root, prepares a home and drops to `gem`, and it runs any command
for anyone who can reach port 8080. STAND_IN_WITHOUT_BASH_EXEC=1 makes it the older image, without that call.
"""

import json
import os
import signal
import subprocess
from http.server import BaseHTTPRequestHandler, HTTPServer
from socketserver import TCPServer, ThreadingMixIn
from uuid import uuid4

GEM = 1000


class Api(BaseHTTPRequestHandler):
    def answer(self, status: int, body: dict[str, object]) -> None:
        payload = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)

    def do_GET(self) -> None:
        if self.path == "/v1/sandbox":
            self.answer(200, {"success": True, "home_dir": os.environ["HOME"], "version": "stand-in"})
        else:
            self.answer(404, {"detail": "Not Found"})

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/v1/bash/exec" or os.environ.get("STAND_IN_WITHOUT_BASH_EXEC"):
            self.answer(404, {"detail": "Not Found"})
            return
        done = subprocess.run(
            ["bash", "-c", request["command"]],
            env={**os.environ, **(request.get("env") or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        result = {"stdout": done.stdout, "stderr": done.stderr, "exit_code": done.returncode}
        call = {"session_id": uuid4().hex, "command_id": uuid4().hex, "command": request["command"]}
        self.answer(200, {"success": True, "data": {"status": "completed", **call, **result}})


class Server(ThreadingMixIn, HTTPServer):
    daemon_threads = True
    # HTTPServer's own looks the host's name up, and a sandbox has no DNS.
    server_bind = TCPServer.server_bind


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    home = os.environ["HOME"] = "/tmp/gem"
    os.makedirs(home, exist_ok=True)
    if os.getuid() == 0:
        os.chown(home, GEM, GEM)
        os.chmod(home, 0o700)
        os.setgid(GEM)
        os.setuid(GEM)
    Server(("", 8080), Api).serve_forever()


if __name__ == "__main__":
    main()
