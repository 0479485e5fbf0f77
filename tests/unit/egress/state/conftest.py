import pytest

from tests.unit.egress.state.postgres import Postgres
from tests.unit.egress.state.replica import running


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/egress.db"


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, sqlite_url):
    return sqlite_url if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()


@pytest.fixture
async def broker(database_url):
    async with running(database_url) as replica:
        yield replica


@pytest.fixture
async def peer(database_url):
    async with running(database_url) as replica:
        yield replica
