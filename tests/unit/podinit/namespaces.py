"""Two private network namespaces joined by a veth pair. Nothing sent in them can reach any other host."""

import ctypes
import os
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

CLONE_NEWNET = 0x40000000


class Namespace:
    """A thread that has left for a new network namespace. Its sockets and children are born there."""

    def __init__(self):
        self.resources = ExitStack()
        self._thread = self.resources.enter_context(ThreadPoolExecutor(1))
        self.thread_id = self.call(self._unshare)
        self.ip("link set lo up")

    @staticmethod
    def _unshare():
        if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "these tests need root, to make network namespaces")
        return threading.get_native_id()

    def call(self, function, *arguments, **keywords):
        return self._thread.submit(function, *arguments, **keywords).result()

    def run(self, *command, check=True, **keywords):
        keywords = {"capture_output": True, "text": True, "timeout": 60, **keywords}
        return self.call(subprocess.run, command, check=check, **keywords)

    def ip(self, *commands):
        self.run("ip", "-batch", "-", input="\n".join(commands))

    def nft(self, *arguments):
        return self.run("nft", *arguments, env={"PATH": os.environ["PATH"] + ":/usr/sbin"}).stdout

    def open_socket(self, host, kind=socket.SOCK_STREAM, protocol=0):
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        made = self.resources.enter_context(self.call(socket.socket, family, kind, protocol))
        made.settimeout(10)
        return made

    def listen(self, host, port, kind=socket.SOCK_STREAM):
        listener = self.open_socket(host, kind)
        listener.bind((host, port))
        if kind == socket.SOCK_STREAM:
            listener.listen(1024)
        return listener

    def connect(self, host, port):
        connection = self.open_socket(host)
        connection.connect((host, port))
        return connection


class StandinBroker:
    """Answers arrivals with the given statuses, repeating the last."""

    def __init__(self, namespace, host, statuses=(204,), body=b""):
        self.requests = []
        self._statuses, self._body = list(statuses), body
        self._listener = namespace.listen(host, 8080)
        self._listener.settimeout(None)
        namespace.resources.callback(self._listener.shutdown, socket.SHUT_RDWR)
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        with suppress(OSError):
            while True:
                with self._listener.accept()[0] as connection:
                    if request := connection.recv(4096):
                        self.requests.append(request)
                        status = self._statuses.pop(0) if len(self._statuses) > 1 else self._statuses[0]
                        connection.sendall(b"HTTP/1.1 %d Status\r\nA: b\r\n\r\n%b" % (status, self._body))
