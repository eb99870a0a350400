"""With the store in memory a crash revokes nothing, so each key has an expiry."""

import pytest

import arcp
from arcp.testing import ManualClock
from tests.authority.upstreams import Keys
from tests.support.waiting import soon, until

ANY = {"agent.delegate": ["*"]}
START, DAY = 2_000_000_000, 86400
DAILY = arcp.Limits(credential_lifetime=DAY)


@pytest.fixture
def keys():
    return Keys()


@pytest.fixture
def clock():
    return ManualClock(START)


def expiries(keys):
    return [one.expires_at and one.expires_at.timestamp() - START for one in keys.requests]


@pytest.mark.parametrize(
    ("limit", "expiry"),
    [({}, 30 * DAY), ({"max_runtime": 90 * DAY}, 90 * DAY + 60), ({"expires_in": DAY}, DAY)],
)
async def test_a_key_covers_its_jobs_run_limit_or_an_ancestors(stage, keys, clock, limit, expiry):
    stage = await stage(credentials=keys, clock=clock)
    child = await stage.child(await stage.start(lease=ANY, **limit), lease=ANY)
    await stage.child(child)
    assert expiries(keys) == [expiry] * 3
    assert {one.backstop for one in keys.requests} == {"expires_in" not in limit}


async def test_in_a_database_only_the_lease_gives_an_expiry(stage, sqlite_store, keys):
    stage = await stage(credentials=keys, store=sqlite_store, secret_key="a secret key")
    await stage.start(max_runtime=60)
    assert expiries(keys) == [None]


async def test_a_long_job_gets_a_new_key_before_each_expiry(stage, keys, clock, caplog):
    held = await (await stage(credentials=keys, clock=clock, limits=DAILY)).start()

    async def has_key(number):
        await until(lambda: list(keys.live.values()) == keys.values[number : number + 1] != [])
        await until(lambda: held.job.credentials == held.ctx.credentials)
        assert held.ctx.credentials[0].value == keys.values[number]

    clock.advance(0.9 * DAY)
    await has_key(1)
    assert expiries(keys) == [DAY, 1.9 * DAY]
    keys.issue_error = OSError
    clock.advance(0.9 * DAY)
    await until(lambda: "cannot renew the key" in caplog.text)
    await has_key(1)
    keys.issue_error = None
    clock.advance(60)
    await has_key(3)
    held.end()
    await until(lambda: not keys.live)
    clock.advance(2 * DAY)
    await held.job
    assert len(keys.requests) == 4


async def test_a_job_that_was_queued_past_the_expiry_starts_with_a_new_key(stage, keys, clock):
    stage = await stage(credentials=keys, clock=clock, limits=DAILY, max_running=1)
    running, queued = await stage.start(max_runtime=9 * DAY), await stage.session.submit("held")
    clock.advance(2 * DAY)
    running.end()
    started = await stage.next(queued)
    assert started.ctx.credentials[0].value == keys.values[2] and expiries(keys)[2] == 3 * DAY


async def test_a_durable_job_that_slept_past_the_expiry_wakes_with_a_new_key(stage, keys, clock):
    stage = await stage(credentials=keys, clock=clock, limits=DAILY, unload_after=0)

    @stage.runtime.agent(durable=True)
    async def sleeper(_, ctx):
        await ctx.log("before")
        await ctx.sleep(2 * DAY)
        return keys.values.index(ctx.credentials[0].value)

    job = await stage.session.submit("sleeper")
    await until(lambda: not stage.served.node.jobs)
    clock.advance(2 * DAY)
    assert await soon(job) == 1 and expiries(keys) == [DAY, 3 * DAY]


async def test_no_key_is_issued_once_the_lease_has_expired(stage, keys, clock, monkeypatch):
    held = await (await stage(credentials=keys, clock=clock)).start(expires_in=60)
    monkeypatch.setattr(clock, "now", lambda: START + 60)  # Its timer is late.
    with pytest.raises(arcp.Cancelled):
        await held.ctx.rotate_credential(*keys.live)
    with pytest.raises(arcp.LeaseExpired):
        await soon(held.job)
    assert len(keys.requests) == 1
