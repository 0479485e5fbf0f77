"""A real PostgreSQL server on loopback, with its data in a temporary folder."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg


class Postgres:
    def __init__(self):
        installed = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
        assert installed, "PostgreSQL is missing: apt-get install postgresql"
        self._programs = installed[-1]
        self._user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        self._names = (f"test{number}" for number in itertools.count())

    def __enter__(self):
        self._folder = tempfile.mkdtemp(prefix="sandgate-postgres-")
        if self._user:
            shutil.chown(self._folder, self._user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._run(
            "initdb", "--no-sync", "--auth=trust", "--username=sandgate", "--encoding=UTF8", "--no-locale"
        )
        self.start()
        return self

    def __exit__(self, *error):
        self.crash()
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        self._run("pg_ctl", "start", "--wait", "--log=log", "-o", options)

    def serve_tls(self, certificate):
        for name in ("server.crt", "server.key"):
            certificate.private_key_and_cert_chain_pem.write_to_path(path := Path(self._folder, "data", name))
            path.chmod(0o600)
            shutil.chown(path, Path(self._folder).owner())
        with Path(self._folder, "data/postgresql.conf").open("a") as settings:
            print("ssl = on", file=settings)
        self.crash()
        self.start()

    def crash(self):
        self._run("pg_ctl", "stop", "--mode=immediate")

    def new_database(self):
        name = next(self._names)
        server = f"postgresql://sandgate@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self._folder, user=self._user, check=True, stdout=subprocess.DEVNULL)
