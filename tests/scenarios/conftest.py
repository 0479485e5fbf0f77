import os
import signal
from contextlib import ExitStack
from pathlib import Path

import pytest
from harness.sandbox import canary_sandboxes
from local import Operator, service_api

# Ignored in a script's background job, and so in the plays that these tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def operator(release):
    return Operator(release, Path(os.environ["MOLECULE_SCENARIO_DIRECTORY"], "vars/main.yml"))


# Through the Services, since a port-forward ends with its pod.
@pytest.fixture(scope="session")
def provisioner(release):
    return service_api(release, "provisioner", 8002)


@pytest.fixture(scope="session")
def egress(release):
    return service_api(release, "egress", 8081)


@pytest.fixture
def new_sandbox(release, provisioner, users):
    def make():
        # An upgrade may have changed them.
        for stale in ("template", "settings"):
            vars(release).pop(stale, None)
        return stack.enter_context(canary_sandboxes(release, provisioner, users[:1]))[0]

    with ExitStack() as stack:
        yield make
