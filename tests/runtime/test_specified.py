"""The specification's rules in corners that its examples do not reach."""

import json
from contextlib import suppress

import pytest
from websockets.exceptions import ConnectionClosed

import arcp
from arcp.testing import ManualClock, sample_runtime
from arcp.wire import features
from tests.support.raw import SPECIFIED
from tests.support.waiting import soon, until

LONG = {"seconds": 600}


@pytest.mark.parametrize("size", [1, 200_000], ids=["small", "large"])
async def test_an_unknown_field_is_ignored_even_with_one_of_our_names(serve, size):
    raw = await (await serve()).raw()
    await raw.send("job.submit", {"agent": "echo", "input": "x" * size}, pos="top", message=1)
    assert (await raw.read())["type"] == "job.accepted"


async def test_a_resume_with_a_timestamp_is_not_taken_for_the_older_dialect(serve):
    served = await serve()
    old, new = await served.raw(), await served.raw(hello=False)
    resume = {"resume_token": old.token, "last_event_seq": 0}
    await new.send("session.resume", resume, timestamp="2030-01-01T00:00:00Z")
    welcome = await new.read()
    assert (welcome["type"], welcome.get("session_id")) == ("session.welcome", old.session_id)


@pytest.mark.parametrize(
    ("goodbye", "answers"), [("session.bye", []), ("session.close", ["session.closed"])]
)
async def test_nothing_that_follows_a_goodbye_is_answered_or_run(serve, goodbye, answers):
    served = await serve()
    raw = await served.raw()
    await raw.send(goodbye)
    with suppress(ConnectionClosed):
        await raw.send("session.ping")
        await raw.send("no.such.type")
        await raw.send("job.submit", {"agent": "sleep", "input": LONG})
    with pytest.raises(ConnectionClosed):
        await raw.expect()
    assert [frame["type"] for frame in raw.frames[1:]] == answers
    assert not served.node.jobs


@pytest.mark.parametrize(("more", "window"), [([], 2), ([features.DETAILS], 1.5)])
async def test_a_session_can_be_resumed_for_all_the_window_that_it_was_told(serve, more, window):
    clock = ManualClock()
    served = await serve(clock=clock, resume_window=1.5)
    old = await served.raw(features=[*SPECIFIED, *more])
    assert old.frames[0]["payload"]["resume_window_sec"] == window
    await old.submit("echo")
    await old.expect("job.result")
    await old.close()
    await until(lambda: not served.node.sessions)
    clock.advance(window - 0.1)
    new = await served.raw(resume={"resume_token": old.token, "last_event_seq": 0})
    assert (await new.read())["type"] == "job.result"


@pytest.mark.parametrize(
    ("version", "named", "form"), [("1", [], str), ("1", SPECIFIED, dict), ("1.1", [], dict)]
)
async def test_a_client_of_the_first_version_gets_its_agents_as_names(serve, version, named, form):
    raw = await (await serve()).raw(hello=False)
    await raw.send("session.hello", {"capabilities": {"features": named}}, arcp=version)
    agents = (await raw.welcome())["payload"]["capabilities"]["agents"]
    assert {type(agent) for agent in agents} == {form} and '"echo"' in json.dumps(agents)


async def test_no_default_version_is_advertised_that_the_caller_may_not_run(serve):
    runtime = arcp.Runtime(policy=arcp.Policy(agents="survey@2"))

    @runtime.agent(name="survey", version="1", default=True)
    async def private(input):
        """For others."""

    @runtime.agent(name="survey", version="2")
    async def public(input):
        """For all."""

    (agent,) = (await (await serve(runtime)).connect()).agents
    assert (agent.versions, agent.default, agent.description) == (["2"], None, "For all.")


async def test_a_replay_cannot_return_a_value_after_an_empty_stream(serve):
    runtime, attempts = sample_runtime(unload_after=0), []

    @runtime.agent(durable=True)
    async def fickle(input, ctx):
        attempts.append(ctx)
        if len(attempts) == 1:
            await ctx.write("", more=False)
        await ctx.receive()
        return "inline"

    served = await serve(runtime)
    job = await (await served.connect()).submit("fickle")
    await until(lambda: attempts and not served.node.jobs)
    await job.send("go on")
    with pytest.raises(arcp.InternalError, match="diverged"):
        await soon(job)
