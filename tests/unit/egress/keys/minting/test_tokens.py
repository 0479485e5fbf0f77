import asyncio
from contextlib import AsyncExitStack

import pytest

from sandgate.egress.keys.minting import tokens as module
from sandgate.egress.keys.minting.calls import Caller
from sandgate.egress.keys.minting.issuer import MintError
from sandgate.egress.keys.minting.oauth2 import OAuth2
from sandgate.egress.keys.minting.settings import OAuth2Settings
from sandgate.egress.keys.minting.tokens import Tokens
from tests.unit.egress.keys.minting.providers import CLIENT_ID, CLIENT_SECRET, OAuthProvider, serving
from tests.unit.egress.state.replica import eventually, running

FIRST = "made-up-refresh-token"


@pytest.fixture
def provider():
    return OAuthProvider()


@pytest.fixture
def clock(monkeypatch):
    now = [1e9]
    monkeypatch.setattr(module, "time", lambda: now[0])
    return now


@pytest.fixture
async def replica(postgres, provider, tmp_path):
    async def start(**settings):
        started = running(database, storage_key_file=tmp_path / "storage.key", **settings)
        state = (await stack.enter_async_context(started)).state
        return Tokens("api", OAuth2(oauth2, Caller()), state.vault), state

    database = postgres.new_database()
    (secret := tmp_path / "secret").write_text(CLIENT_SECRET)
    async with AsyncExitStack() as stack:
        url = await stack.enter_async_context(serving(provider.handle))
        oauth2 = OAuth2Settings(
            token_url=f"{url}/token", client_id=CLIENT_ID, grant="refresh_token", client_secret_file=secret
        )
        yield start


async def token(tokens, key=FIRST):
    entry = tokens.entry_for("alice", key)
    if not tokens.current(entry, key):
        await tokens.renewed(entry, key)
    return tokens.current(entry, key).token


async def test_replicas_share_each_token_and_each_rotated_refresh_token(replica, provider, clock):
    both = [(await replica())[0] for _ in range(2)]
    for count in (1, 2, 3):
        assert set(await asyncio.gather(*map(token, both * 20))) == {provider.issued[-1]}
        assert provider.calls == count
        clock[0] += 3600
    restarted, _ = await replica()
    assert await token(restarted) == provider.issued[3]


async def test_a_token_is_renewed_while_it_is_still_in_use(replica, provider, clock):
    tokens, _ = await replica()
    first = await token(tokens)
    provider.answering.clear()
    clock[0] += 3000
    assert await token(tokens) == first
    provider.answering.set()
    await tokens.settle()
    assert [first, await token(tokens)] == provider.issued


async def test_a_failure_is_remembered_by_every_replica_for_a_while(replica, provider, clock):
    both = [(await replica())[0] for _ in range(2)]
    for tokens in both * 3:
        with pytest.raises(MintError, match="invalid_grant"):
            await token(tokens, "not-yet-valid")
    assert provider.calls == 1
    provider.refresh_tokens.add("not-yet-valid")
    clock[0] += module.RETRY_SECONDS
    assert await token(both[1], "not-yet-valid") == provider.issued[0]


async def test_a_silent_provider_is_given_up_on(replica, provider, monkeypatch):
    monkeypatch.setattr(module, "MINT_SECONDS", 0.3)
    provider.answering.clear()
    with pytest.raises(MintError, match="did not answer"):
        await token((await replica())[0])
    provider.answering.set()


async def test_the_lease_of_a_replica_that_died_runs_out(replica, provider, clock):
    tokens, state = await replica()
    lease = module.Record(lease="another", renew_at=clock[0] + module.LEASE_SECONDS)
    await state.vault.put("", tokens.entry_for("alice", FIRST), lease.text())
    waiting = asyncio.create_task(token(tokens))
    await asyncio.sleep(0.3)
    assert provider.calls == 0
    clock[0] += module.LEASE_SECONDS
    assert await waiting == provider.issued[0]


async def test_a_rotated_refresh_token_outlasts_a_lost_store(replica, provider, postgres, clock):
    tokens, state = await replica(store_grace_seconds=1)
    provider.answering.clear()
    waiting = asyncio.create_task(token(tokens))
    await eventually(lambda: provider.calls)
    postgres.crash()
    try:
        provider.answering.set()
        await eventually(lambda: state.refusal)
    finally:
        postgres.start()
    assert await waiting == provider.issued[0]
    clock[0] += 3600
    assert await token(tokens) == provider.issued[1]
