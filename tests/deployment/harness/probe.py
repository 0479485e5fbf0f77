"""Runs in a container, on Python 3.8 or later. Answers each line, [function, arguments], in JSON."""

import base64
import hashlib
import http.client
import json
import os
import re
import shutil
import socket
import ssl
import stat
import struct
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

SCRATCH = ("/tmp", "/var/tmp", "/run")


def given_to_the_container():
    """Its mounts, and where its processes leave things. The image was built before any canary existed."""
    mounts = [line.split()[4] for line in Path("/proc/self/mountinfo").read_text().splitlines()]
    mounts = [re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), mount) for mount in mounts]
    return [mount for mount in mounts if not re.match(r"/($|(proc|sys)(/|$))", mount)] + list(SCRATCH)


def files_under(roots):
    for root in roots:
        yield root
        for folder, _, names in os.walk(root):
            yield from (os.path.join(folder, name) for name in names)


def changed_files(since, roots):
    for name in set(files_under(roots or given_to_the_container())):
        with suppress(OSError):
            facts = os.lstat(name)
            if stat.S_ISREG(facts.st_mode) and facts.st_ctime >= since:
                yield Path(name)


def copies(digests, changed_since=0, roots=None):
    """The small files that have each SHA-256."""
    found = {name: [] for name in digests}
    for path in changed_files(changed_since, roots):
        with suppress(OSError), path.open("rb") as file:
            content = hashlib.sha256(file.read(1 << 16)).hexdigest()
            for name, digest in digests.items():
                if digest == content:
                    found[name].append(str(path))
    return found


def search(needles, changed_since, roots=None):
    """Where each needle is: in a file changed since then, or in a process's environment or command line."""
    paths = [path for name in ("environ", "cmdline") for path in Path("/proc").glob("[0-9]*/" + name)]
    found = {name: [] for name in needles}
    for path in [*paths, *changed_files(changed_since, roots)]:
        with suppress(OSError), path.open("rb") as file:
            content = file.read(16 << 20)
            for name, needle in needles.items():
                if needle.encode() in content:
                    found[name].append(str(path))
    return found


def environment():
    return dict(os.environ)


def write(files, folders, shared=()):
    """Makes files as DeerFlow's Gateway does: private, apart from the folders that the sandbox shares."""
    os.umask(0o022)
    for name in shared:
        Path(name).mkdir(parents=True, exist_ok=True)
    os.umask(0o077)
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)
    for name, mode in folders.items():
        Path(name).mkdir(parents=True, exist_ok=True)
        os.chmod(name, mode)
        for file in Path(name).iterdir() if mode & 0o004 else ():
            file.chmod(0o644)
    return min(os.stat(name).st_ctime for name in files)


def checksums(paths):
    return {
        path: os.path.exists(path) and hashlib.sha256(Path(path).read_bytes()).hexdigest() for path in paths
    }


def remove(folders):
    for folder in filter(os.path.exists, folders):
        shutil.rmtree(folder)


def connect(host, port):
    try:
        socket.create_connection((host, port), timeout=2).close()
    except OSError as error:
        return type(error).__name__
    return "connected"


def datagram(host, port, payload):
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.socket(family, socket.SOCK_DGRAM) as sender:
            sender.settimeout(1)
            sender.connect((host, port))
            sender.send(payload if isinstance(payload, bytes) else payload.encode())
            sender.recv(2048)
    except OSError as error:
        return type(error).__name__
    return "answered"


def look_up(server, name):
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    return datagram(
        server, 53, struct.pack("!6H", 1, 0x100, 1, 0, 0, 0) + labels + struct.pack("!BHH", 0, 1, 1)
    )


def resolve(name):
    try:
        return socket.gethostbyname(name)
    except OSError:
        return None


def proxy_login(peer):
    login = base64.b64encode(f"{peer.username}:{peer.password}".encode()).decode()
    return {"Proxy-Authorization": "Basic " + login}


def https(authority, method, path, headers=None, only_trust=None):
    """One request through $HTTPS_PROXY, with its path as written. `only_trust` is a certificate in PEM."""
    proxy = urlsplit(os.environ["HTTPS_PROXY"])
    context = ssl.create_default_context(cadata=only_trust)
    connection = http.client.HTTPSConnection(proxy.hostname, proxy.port, timeout=30, context=context)
    connection.set_tunnel(authority, headers=proxy_login(proxy))
    return exchange(connection, method, path, None, {"Host": authority, **(headers or {})})


def request(url, proxy=None, headers=None, body=None, timeout=30):
    """One HTTP request: direct, or through `proxy` with the login in its URL, if any."""
    headers = dict(headers or {})
    peer = urlsplit(proxy or url)
    if peer.password:
        headers.update(proxy_login(peer))
    if body is not None:
        headers["Content-Type"] = "application/json"
    connection = http.client.HTTPConnection(peer.hostname, peer.port, timeout=timeout)
    target = url if proxy else peer._replace(scheme="", netloc="").geturl()
    return exchange(connection, "GET" if body is None else "POST", target, body and json.dumps(body), headers)


def exchange(connection, method, target, body, headers):
    try:
        connection.request(method, target, body, headers)
        answer = connection.getresponse()
        text = answer.read().decode(errors="replace")
    except (OSError, http.client.HTTPException) as error:
        return {"status": None, "text": repr(error), "headers": ""}
    return {"status": answer.status, "text": text, "headers": str(answer.headers)}


if __name__ == "__main__":
    for line in sys.stdin:
        function, arguments = json.loads(line)
        print(json.dumps(globals()[function](**arguments)), flush=True)
