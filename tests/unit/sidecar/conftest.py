import threading
from contextlib import ExitStack

import pytest

from tests.standins.lark_api import make_server
from tests.unit.sidecar.rig import Rig


@pytest.fixture(scope="session")
def api():
    with make_server(0) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def rig(tmp_path_factory, api):
    with Rig(tmp_path_factory.mktemp("rig"), config={"standin_api": api.url}) as running:
        yield running


@pytest.fixture
def new_rig(tmp_path_factory, api):
    """Starts a sidecar of the test's own."""
    with ExitStack() as stack:

        def start(config=None, **options):
            config = {"standin_api": api.url, **(config or {})}
            return stack.enter_context(Rig(tmp_path_factory.mktemp("rig"), config=config, **options))

        yield start


@pytest.fixture
def remote(api):
    """Puts a file in the stand-in drive and returns its token."""

    def put(token, content, name="file.bin", folder=""):
        api.files[token] = {"name": name, "folder": folder, "content": content}
        return token

    return put


@pytest.fixture(scope="module")
def shell_cli(tmp_path_factory):
    """A CLI whose one command, unknown to Sandgate, runs the shell script in its last argument."""
    cli = tmp_path_factory.mktemp("cli") / "lark-cli"
    cli.write_text('#!/bin/sh\nfor script; do :; done; eval "$script"\n')
    cli.chmod(0o755)
    return cli
