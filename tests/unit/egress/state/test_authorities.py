import pytest
import trustme

from sandgate.egress.state import StartError
from tests.unit.egress.state.postgres import Postgres
from tests.unit.egress.state.replica import running


async def test_postgresql_is_verified_against_the_systems_or_the_given_authority(tmp_path, monkeypatch):
    async def connect(mode, system, given=None):
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / system))
        async with running(f"{url}?sslmode={mode}", ca_file=given and tmp_path / given) as broker:
            await broker.register()

    (authority := trustme.CA()).cert_pem.write_to_path(tmp_path / "right")
    trustme.CA().cert_pem.write_to_path(tmp_path / "other")
    with Postgres() as server:
        server.serve_tls(authority.issue_cert("127.0.0.1"))
        url = server.new_database()
        await connect("verify-full", system="right")
        await connect("verify-full", system="right", given="other")
        await connect("verify-full", system="other", given="right")
        await connect("verify-ca", system="other", given="right")
        for mode, system in (("verify-full", "other"), ("verify-ca", "right")):
            with pytest.raises(StartError, match="certificate verify failed"):
                await connect(mode, system, given="other")
