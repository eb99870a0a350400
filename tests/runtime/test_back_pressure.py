"""The status for a client that is slow to acknowledge."""

import asyncio

import pytest

import arcp
from arcp.cli.hosting import config, overrides
from tests.runtime.test_resume import numbered, resume
from tests.support.raw import SPECIFIED
from tests.support.waiting import collect


def notices(raw):
    return [seq for seq, _, payload in numbered(raw) if is_notice(payload)]


def is_notice(payload):
    return payload.get("body", {}).get("phase") == "back_pressure"


def messages(raw):
    return [payload["body"]["message"] for *_, payload in numbered(raw) if "level" in str(payload)]


async def run(raw, ticks):
    accepted = await raw.submit("ticker", {"n": ticks})
    await raw.expect("job.result")
    return accepted["job_id"]


async def test_a_client_is_told_once_until_it_has_caught_up(serve):
    raw = await (await serve(back_pressure_after=10)).raw()
    await run(raw, 9)
    assert notices(raw) == []
    await run(raw, 0)  # The notice goes before this job's only record, which is its end.
    await raw.send("session.ack", {"last_processed_seq": 6})
    await run(raw, 19)
    assert notices(raw) == [11]
    await raw.send("session.ack", {"last_processed_seq": 10**9})
    await run(raw, 30)
    assert notices(raw) == [11, 43]
    assert [seq for seq, *_ in numbered(raw)] == list(range(1, 65))


async def test_nobody_else_hears_of_it(serve):
    served = await serve(back_pressure_after=5)
    slow = await served.raw()
    job_id = await run(slow, 20)
    assert notices(slow) == [6]
    ours = await (await served.connect()).subscribe(job_id)
    assert [event.kind for event in await collect(ours.events())] == ["log"] * 20
    for seq, first in ((0, 0), (5, 5), (6, 5), (7, 6)):
        other = await served.raw(features=[name for name in SPECIFIED if name != "ack"])
        asked = {"job_id": job_id, "history": True, "from_event_seq": seq}
        await other.send("job.subscribe", asked)
        await other.expect("job.result")
        assert (notices(other), messages(other)) == ([], messages(slow)[first:])


@pytest.mark.parametrize("seq", [2, 5, 6])
async def test_a_resume_replays_it_under_its_number_and_the_job_goes_on(serve, sqlite_store, seq):
    gate = asyncio.Event()

    async def chatty(input, ctx):
        for number in range(5):
            await ctx.log(str(number))
        await ctx.log("last before the gate")
        await gate.wait()
        await ctx.log("after")

    served = await serve(chatty, store=sqlite_store, back_pressure_after=5)
    old = await served.raw()
    await old.submit("chatty")
    while len(numbered(old)) < 7:
        await old.read()
    new, _ = await resume(served, old, seq)
    gate.set()
    await new.expect("job.result")
    assert notices(old) == [6]
    assert numbered(new)[:-2] == numbered(old)[seq:]
    assert [seq for seq, *_ in numbered(new)[-2:]] == [8, 9] and messages(new)[-1] == "after"


async def test_it_is_off_unless_it_is_set(serve):
    raw = await (await serve()).raw()
    await run(raw, 1100)
    assert notices(raw) == []


def test_the_setting_is_checked_and_comes_from_a_file_too(tmp_path):
    for wrong in (0, True, 1.5, "9"):
        with pytest.raises(arcp.InvalidRequest, match="back_pressure_after"):
            arcp.Runtime(back_pressure_after=wrong)
    (file := tmp_path / "arcp.toml").write_text("back_pressure_after = 9")
    overrides.apply(runtime := arcp.Runtime(), config.load(file, {}))
    assert runtime._host.settings.back_pressure_after == 9
