"""Stands in for the scheduler, the kubelet, kube-proxy and the containers of one namespace.

A pod whose gate is lifted gets an address, and listeners that answer 200 at its helpers' health ports and at
each Service that selects it. Its phase stays Pending, as a real kubelet's report does for a moment.
"""

import selectors
import socket
import threading
from contextlib import suppress
from itertools import count

ADDRESSES = count(1)


class StandInKubelet:
    def __init__(self, stack, release):
        self._release = release
        self.statuses = {}  # by sandbox id: what to report, in place of starting the pod
        self.busy_sidecars = set()  # ids whose sidecar goes on serving after the pod's deletion
        self._listeners = {}  # by pod UID: (sandbox id, sockets by address)
        self._selector = stack.enter_context(selectors.DefaultSelector())
        self._stopping = threading.Event()
        stack.callback(lambda: [self._stop(uid) for uid in list(self._listeners)])
        for work in (self._sync, self._answer):
            thread = threading.Thread(target=work)
            thread.start()
            stack.callback(thread.join)
        stack.callback(self._stopping.set)

    def _sync(self):
        while not self._stopping.wait(0.1):
            pods = self._release.objects("pods", fieldSelector="status.phase!=Failed")
            live = {pod["metadata"]["uid"]: pod for pod in pods if "deletionTimestamp" not in pod["metadata"]}
            for uid, (sandbox_id, _) in list(self._listeners.items()):
                if uid not in live and sandbox_id not in self.busy_sidecars:
                    self._stop(uid)
            for uid, pod in live.items():
                if uid not in self._listeners and not pod["spec"].get("schedulingGates"):
                    self._start(pod)
            self._route_services([pod for pod in live.values() if "podIP" in pod["status"]])

    def _start(self, pod):
        name, uid, labels = (pod["metadata"][key] for key in ("name", "uid", "labels"))
        sandbox_id = labels["sandgate.dev/sandbox-id"]
        self._listeners[uid] = (sandbox_id, {})
        binding = {"metadata": {"name": name, "uid": uid}, "target": {"name": "stand-in"}}
        self._release.call("POST", f"pods/{name}/binding", json=binding)
        status = self.statuses.get(sandbox_id)
        if status is None:
            self.give_address(pod)
        else:
            self._report(pod, status)

    def give_address(self, pod):
        high, low = divmod(next(ADDRESSES), 250)
        address = f"{self._release.plane.network}.{128 + high}.{low + 1}"
        for port in (8789, 8791):
            self._listen(pod, (address, port))
        self._report(pod, {"podIP": address})

    def _report(self, pod, status):
        name, uid = pod["metadata"]["name"], pod["metadata"]["uid"]
        self._release.patch(f"pods/{name}/status", {"metadata": {"uid": uid}, "status": status})

    def _route_services(self, pods):
        for spec in (service["spec"] for service in self._release.objects("services")):
            for pod in pods:
                if "selector" in spec and spec["selector"].items() <= pod["metadata"]["labels"].items():
                    self._listen(pod, (spec["clusterIP"], spec["ports"][0]["port"]))

    def _listen(self, pod, address):
        _, sockets = self._listeners[pod["metadata"]["uid"]]
        if address not in sockets:
            sockets[address] = socket.create_server(address, reuse_port=True)
            sockets[address].setblocking(False)
            self._selector.register(sockets[address], selectors.EVENT_READ)

    def _stop(self, uid):
        for listener in self._listeners.pop(uid)[1].values():
            self._selector.unregister(listener)
            listener.close()

    def _answer(self):
        while not self._stopping.is_set():
            for key, _ in self._selector.select(0.1):
                with suppress(OSError), key.fileobj.accept()[0] as connection:
                    connection.settimeout(5)
                    connection.recv(4096)
                    connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
