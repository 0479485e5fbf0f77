"""A stand-in for Lark's drive API, for the stand-in lark-cli. Usage: python3 lark_api.py PORT

POST /open-apis/drive/v1/files/upload_all?file_name=&parent_node=   the body is the file
GET  /open-apis/drive/v1/files/TOKEN/download
GET  /open-apis/drive/v1/files?folder_token=                        lists a folder
POST /open-apis/authen/v2/oauth/token?delay=                        spends a single-use refresh token
Any other request is echoed. Subclasses can override `store` to see what is uploaded.
"""

import hashlib
import json
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, urlsplit

FILES = "/open-apis/drive/v1/files"


class Handler(BaseHTTPRequestHandler):
    def store(self, name, folder, content):
        token = "box" + hashlib.sha256(f"{folder}/{name}/".encode() + content).hexdigest()[:20]
        self.server.files[token] = {"name": name, "folder": folder, "content": content}
        return token

    def send(self, status, body, content_type="application/json", **headers):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def succeed(self, **data):
        self.send(200, json.dumps({"code": 0, "data": data}).encode())

    def fail(self, status, message):
        self.send(status, json.dumps({"code": status, "msg": message}).encode())

    def answer(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not self.headers.get("Authorization", "").startswith("Bearer t-"):
            self.fail(401, "missing access token")
        elif url.path == f"{FILES}/upload_all":
            self.succeed(file_token=self.store(query["file_name"], query.get("parent_node", ""), body))
        elif url.path.startswith(FILES) and url.path.endswith("/download"):
            self.download(url.path.split("/")[-2])
        elif url.path == FILES:
            files = self.server.files.items()
            self.succeed(files={f["name"]: t for t, f in files if f["folder"] == query.get("folder_token")})
        elif url.path == "/open-apis/authen/v2/oauth/token":
            self.refresh(body, float(query.get("delay", 0)))
        else:
            self.succeed(method=self.command, path=url.path, body=body.decode(errors="replace"))

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def download(self, token):
        if token not in self.server.files:
            return self.fail(404, "file not found")
        file = self.server.files[token]
        disposition = "attachment; filename*=UTF-8''" + quote(file["name"])
        self.send(200, file["content"], "application/octet-stream", Content_Disposition=disposition)

    def refresh(self, token, delay):
        if token in self.server.spent_tokens:
            return self.fail(400, "refresh token already used")
        self.server.spent_tokens.add(token)
        time.sleep(delay)
        self.succeed(refresh_token=hashlib.sha256(token).hexdigest())

    def log_message(self, *_):
        pass


def make_server(port, handler=Handler, host="127.0.0.1"):
    server = ThreadingHTTPServer((host, port), handler)
    server.socket.listen(128)
    server.files = {}
    server.spent_tokens = set()
    return server


if __name__ == "__main__":
    make_server(int(sys.argv[1]), host="0.0.0.0").serve_forever()
