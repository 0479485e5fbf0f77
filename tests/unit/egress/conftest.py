import uuid

import pytest

from tests.unit.egress.running import running_broker
from tests.unit.egress.wire import Sandbox, Site


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    with running_broker(tmp_path_factory.mktemp("broker")) as running:
        yield running
    assert "Traceback" not in running.stderr.read_text(), running.stderr.read_text()


@pytest.fixture
def site():
    listener = Site()
    with listener.socket:
        yield listener


@pytest.fixture
def sandbox(broker, site):
    return Sandbox(broker, uuid.uuid4().hex, site.authority)
