"""The addresses that stand for names in this pod. They are random, so an old one stands for nothing."""

import os
from threading import Lock

from sandgate.contract.connector import PLACEHOLDER_OCTET

MAX_NAMES = 16_384  # then the name that was looked up longest ago is forgotten


class Placeholders:
    def __init__(self) -> None:
        self._addresses: dict[bytes, bytes] = {}
        self._names: dict[bytes, bytes] = {}
        self._lock = Lock()

    def address_of(self, name: bytes) -> bytes:
        with self._lock:
            address = self._addresses.pop(name, None) or self._unused()
            self._addresses[name], self._names[address] = address, name
            if len(self._addresses) > MAX_NAMES:
                del self._names[self._addresses.pop(next(iter(self._addresses)))]
        return address

    def name_at(self, address: bytes) -> bytes | None:
        return self._names.get(address)

    def _unused(self) -> bytes:
        while True:
            address = bytes([PLACEHOLDER_OCTET]) + os.urandom(3)
            if address not in self._names and address[-1] not in (0, 255):
                return address
