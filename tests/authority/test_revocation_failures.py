"""Whatever keeps a key from being revoked, an operator hears of it, and it is tried again."""

import asyncio
from contextlib import suppress

import pytest

import arcp
from arcp.store.credentials import Credentials
from arcp.store.database import StoreError
from arcp.testing import ManualClock, sample_runtime
from tests.authority.upstreams import Keys
from tests.operations.test_metrics import scrape
from tests.support.waiting import soon, until


@pytest.fixture
def keys(caplog):
    yield (keys := Keys())
    logged = "".join(record.getMessage() for record in caplog.get_records("call"))
    assert not any(value in logged for value in keys.values)


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def settings(keys, clock):
    return {"credentials": keys, "secret_key": "a secret key", "clock": clock}


async def full_disk(*arguments):
    raise StoreError("the disk is full")


@pytest.mark.parametrize("statement", ["claim_due", "failed", "revoked"])
async def test_a_store_that_fails(serve, keys, clock, settings, monkeypatch, caplog, statement):
    served = await serve(**settings)
    keys.revoke_error = OSError if statement == "failed" else None
    with monkeypatch.context() as broken:
        broken.setattr(Credentials, statement, full_disk)
        await soon((await served.connect()).invoke("echo"))
        await until(lambda: "will try again: the disk is full" in caplog.text)
        assert (await scrape(served))["arcp_revocation_failures_total"] >= 1
        if statement == "claim_due":
            await until(lambda: served.node.stats.unrevoked == 1)
    keys.revoke_error, tries = None, len(keys.revocations)
    await until(lambda: clock.advance(10) or (len(keys.revocations) > tries and not keys.live))
    await until(lambda: clock.advance(1) or served.node.stats.unrevoked == 0)


@pytest.mark.parametrize("error", [asyncio.CancelledError, SystemExit, BaseException])
async def test_a_provisioner_that_raises_no_exception(serve, keys, clock, settings, caplog, error):
    served = await serve(**settings)
    session = await served.connect()
    keys.revoke_error = error
    await soon(session.invoke("echo"))
    await until(lambda: clock.advance(1) or served.node.stats.unrevoked == 1)
    assert f"(try 1): {error.__name__}" in caplog.text
    keys.issue_error, keys.revoke_error = error, None
    with pytest.raises(arcp.InternalError, match=f"could not be issued: {error.__name__}"):
        await soon(session.invoke("echo"))
    await until(lambda: clock.advance(10) or not keys.live)


@pytest.mark.parametrize("then", ["returns", "goes on"])
async def test_a_provisioner_that_swallows_its_timeout(serve, keys, clock, settings, caplog, then):
    async def revoke(id):
        with suppress(asyncio.CancelledError):
            await keys.may_revoke.wait()
        if then == "goes on":
            await keys.may_revoke.wait()

    served = await serve(limits=arcp.Limits(credential_timeout=0.05), **settings)
    keys.revoke = revoke
    keys.may_revoke.clear()
    await soon((await served.connect()).invoke("echo"))
    await until(lambda: "cannot revoke credential" in caplog.text)
    assert "credential_timeout" in caplog.text and served.node.stats.revocation_failures
    del keys.revoke
    keys.may_revoke.set()
    await until(lambda: clock.advance(10) or not keys.live)


async def test_a_revoke_that_returns_its_work_without_awaiting_it(serve, keys, settings):
    async def revoke(id):
        return Keys.revoke(keys, id)

    keys.revoke = revoke
    await soon((await (await serve(**settings)).connect()).invoke("echo"))
    await until(lambda: keys.values and not keys.live)


async def test_a_provisioner_that_is_not_async(serve, keys, settings, caplog):
    session = await (await serve(**settings)).connect()
    keys.issue = keys.revoke = lambda _: None
    with pytest.raises(arcp.InternalError, match="must each be an `async def`"):
        await soon(session.invoke("echo"))
    await until(lambda: "(try 1): the provisioner's issue and revoke must each" in caplog.text)
    del keys.revoke


async def test_the_key_of_an_issue_that_failed(serve, keys, clock, settings, caplog):
    served = await serve(**settings)
    keys.issue_error = keys.revoke_error = OSError
    with pytest.raises(arcp.InternalError):
        await soon((await served.connect()).invoke("echo"))
    await until(lambda: f"cannot revoke credential {keys.requests[0].id}" in caplog.text)
    keys.revoke_error = None
    await until(lambda: clock.advance(60) or not keys.live)


async def test_a_provisioner_that_is_no_longer_set(crash, keys, clock, settings, caplog):
    before = await crash(**settings)
    await before.start()
    without = await crash(before, clock=clock)
    await until(lambda: clock.advance(60) or without.served.node.stats.unrevoked == 1)
    assert "cannot revoke 1 credentials in the store: this runtime has no prov" in caplog.text
    await crash(without, **settings | {"secret_key": "another"})  # Revoking unseals nothing.
    await until(lambda: not keys.live)


@pytest.mark.parametrize("fault", ["stalls", "raises"])
async def test_a_stop_that_leaves_a_key_live(
    sqlite_store, keys, clock, settings, monkeypatch, caplog, fault
):
    runtime = sample_runtime(store=sqlite_store, **settings)
    if fault == "stalls":
        monkeypatch.setattr("arcp.runtime.node._LAST_WRITES", 0.2)
        keys.may_revoke.clear()
    keys.revoke_error = OSError
    async with runtime.connect() as session:
        await session.invoke("echo")
        await until(lambda: keys.revocations)
    assert f"credential {keys.requests[0].id}" in caplog.text
    assert "the node stops with revocations to do" in caplog.text
    monkeypatch.undo()
    caplog.clear()
    keys.revoke_error = None
    keys.may_revoke.set()
    async with runtime.connect():
        await until(lambda: clock.advance(10) or not keys.live)
    assert "revo" not in caplog.text


async def test_a_node_in_memory_that_cannot_stop_cleanly(stage, keys, settings, caplog):
    stage = await stage(**settings)
    held = await stage.start()
    await stage.served.node.crash()
    assert f"{keys.requests[0].id} of job {held.job.id} is left unrevoked" in caplog.text
