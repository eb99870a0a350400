"""In client.js, nothing hangs, and nothing is lost or done twice."""

import asyncio
import os
import shutil
from urllib.parse import urlsplit

import pytest

import arcp
from arcp.testing import ManualClock, sample_runtime
from tests.console.own_page import own
from tests.console.using import Relay
from tests.doors.app import TOKENS, report
from tests.durable.deployment import deployment
from tests.support.serving import serve_process
from tests.support.waiting import collect

__all__ = ["deployment", "own"]

START_REPORT = """
    job = await session.submit("report", "bees");
    seen = all(job.events());
    question = await first(job, "input_required");
"""
ANSWER = "answering = job.answer(question.requestId, 'Hive')"


async def finish_report(own):
    seen, name, text = await own("""
        await answering;
        const file = await session.fetchArtifact(await job.result());
        return [await seen, file.name, await file.text()];
    """)
    assert [event["kind"] for event in seen if event["kind"] != "status"] == [
        *("progress", "text", "text", "input_required", "input_answered"),
        *("progress", "text", "artifact_ref"),
    ]
    assert "".join(event.get("text", "") for event in seen) == "Drafting bees. Calling it Hive."
    assert (name, text) == ("report.md", "# Hive\n\nAll about bees.\n")


async def test_a_report_goes_on_across_a_restart_with_a_door_open(deployment, own):
    deployment.doors = ["http"]
    await deployment.start(report, durable=True, settings={"origins": [own.origin]})
    await own.open(f"{deployment.root}arcp")
    await own(START_REPORT)
    await deployment.stop()
    await own(ANSWER)
    await deployment.resume()
    await finish_report(own)


async def test_a_report_goes_on_after_its_runtime_is_killed(own, sqlite_store):
    def started(port):
        env = os.environ | {"DOORS_STORE": sqlite_store}
        return serve_process("tests.doors.app:runtime", "--origin", own.origin, port=port, env=env)

    async with started(0) as process:
        await own.open(process.url, "{ token: ' Bearer alice-token ', reconnect: 60 }")
        await own(START_REPORT)
    await own(ANSWER)
    async with started(urlsplit(process.url).port):
        await finish_report(own)


async def test_a_request_whose_reply_is_lost_takes_effect_once(serve, own):
    async def listener(input, ctx):
        return [await ctx.ask("Name?"), await ctx.receive(), await ctx.receive()]

    served, relay = await serve(listener, origins=[own.origin]), await Relay().attach(own.page)
    await own.open(served.url)
    for reply, call in [
        ("job.accepted", "job = await session.submit('listener')"),
        ("arcp.done", "await job.answer((await first(job, 'input_required')).requestId, 'Ada')"),
        ("arcp.done", "await job.send('one')"),
        ("artifact.stored", "ref = await session.putArtifact('x'.repeat(3e5))"),
        ("artifact.stored", "await session.putArtifact('x')"),
        ("artifact.data", "file = await session.fetchArtifact(ref)"),
        ("job.result", "await job.send('two'); await job.result()"),
    ]:
        relay.lose = reply
        await own(call)
        assert relay.lose is None
    assert await own("return [await job.result(), file.size]") == [["Ada", "one", "two"], 300_000]
    assert (relay.count("job.submit"), relay.count('"resent":true')) == (2, 1)
    assert len(await collect((await served.connect()).jobs())) == 1


async def test_events_and_a_stream_have_no_gap_and_no_repeat_across_cuts(serve, own):
    async def counter(input, ctx):
        for number in range(2000):
            await ctx.log(str(number))
            yield f"{number},"
            if number % 500 == 250:
                proxy.cut()
                await ctx.receive()

    served = await serve(counter, origins=[own.origin])
    proxy = await served.proxy()
    await own.open(proxy.url)
    lines, text = await own("""
        const job = await session.submit("counter");
        const [result, lines] = [job.result(), []];
        for await (const { kind, message } of job.events()) {
          if (kind === "log" && lines.push(+message) % 500 === 251) await job.send("go on");
        }
        return [lines, await result];
    """)
    assert (lines, text) == (list(range(2000)), "".join(f"{one}," for one in range(2000)))


@pytest.mark.parametrize(
    ("cause", "code", "words"),
    [
        ("close", "UNAVAILABLE", "closed"),
        ("gone", "UNAVAILABLE", "reconnect"),
        ("silent", "UNAVAILABLE", "reconnect"),
        ("revoked", "UNAUTHENTICATED", "token"),
    ],
)
async def test_every_wait_ends(serve, own, cause, code, words):
    proxy = await (await serve(origins=[own.origin], tokens=TOKENS)).proxy()
    await own.open(proxy.url, None)
    await own(
        """
        token = "alice-token";
        session = await connect({ token: async () => token, reconnect, requestTimeout });
        job = await session.submit("sleep", { seconds: 600 });
        """,
        reconnect=30 if cause == "revoked" else 0.3,
        requestTimeout=1 if cause == "silent" else 30,
    )
    proxy.stall()
    await own("""
        waits = [job.result(), all(job.events()), all(job.stream())].map(failure);
        calls = [session.submit("echo"), job.send(1), job.info(), all(session.jobs())].map(failure);
        token = "wrong";
    """)
    if cause == "close":
        await own("await session.close()")
    elif cause != "silent":
        proxy.refusing = cause == "gone"
        proxy.cut()
    waits, calls = await own("return [await Promise.all(waits), await Promise.all(calls)]")
    for error in [*waits, await own("return failure(job.cancel())")]:
        assert error["code"] == code and words in error["message"]
        assert "--origin" not in error["message"]
    assert {error["code"] for error in calls} == {"REQUEST_TIMEOUT" if cause == "silent" else code}
    assert all(error["details"]["idempotency_key"] for error in calls[:2])


async def test_a_message_that_is_sent_again_with_its_key_comes_once(serve, own):
    async def listener(input, ctx):
        return [await ctx.receive(), await ctx.receive()]

    served, relay = await serve(listener, origins=[own.origin]), await Relay().attach(own.page)
    await own.open(served.url, "{ reconnect: 0 }")
    await own("job = await session.submit('listener')")
    relay.lose = "arcp.done"
    assert await own("""
        const { details } = await failure(job.send("one"));
        job = await (await connect()).subscribe(job.id);
        await job.send("one", { idempotencyKey: details.idempotency_key });
        await job.send("two");
        return job.result();
    """) == ["one", "two"]


async def test_a_question_is_open_while_its_job_recovers(deployment, own):
    async def busy(input, ctx):
        await may_ask.wait()
        await asyncio.gather(ctx.ask("Name?"), ctx.step("work", asyncio.Event().wait))

    may_ask = asyncio.Event()
    may_ask.set()
    await deployment.start(busy, durable=True, settings={"origins": [own.origin]})
    await own.open(f"{deployment.root}arcp")
    asked = await own("job = await session.submit('busy'); return first(job, 'input_required')")
    may_ask.clear()
    await deployment.restart(crash=True)
    listed, open = await own("return [(await job.info()).questions, await job.questions()]")
    assert (listed, open) == ([], [asked | {"mayAnswer": True}])
    await own("await job.cancel()")


async def test_connecting_ends_with_its_cause(serve, own):
    proxy = await (await serve(origins=[own.origin], tokens=TOKENS)).proxy()
    await own.open(proxy.url, None)
    for options, code, words in [
        ("{ token: 'wrong' }", "UNAUTHENTICATED", "token"),
        ("{ token() { throw new Error('no login'); } }", "UNAUTHENTICATED", "no login"),
        ("{ token: () => new Promise(() => {}), requestTimeout: 0.1 }", "UNAUTHENTICATED", "long"),
    ]:
        error = await own(f"return failure(connect({options}))")
        assert error["code"] == code and words in error["message"]
    proxy.stall()
    error = await own("return failure(connect({ requestTimeout: 0.1 }))")
    assert error["code"] == "REQUEST_TIMEOUT"


async def test_an_expired_token_is_renewed_and_the_jobs_go_on(serve, own):
    def auth(token):
        return arcp.Principal("alice", expires_at=began + 100 * int(token))

    clock = ManualClock()
    began = clock.now()
    served = await serve(origins=[own.origin], auth=auth, clock=clock)
    await own.open(served.url, "{ token: () => String(window.issued ?? 1) }")
    await own("job = await session.submit('ask'); question = await first(job, 'input_required')")
    clock.advance(150)
    assert (await own("return failure(session.submit('echo'))"))["code"] == "UNAUTHENTICATED"
    assert await own("""
        issued = 2;
        const jobs = await Promise.all([1, 2].map((number) => session.submit("echo", number)));
        await job.answer(question.requestId, "Ada");
        return Promise.all([...jobs, job].map((one) => one.result()));
    """) == [1, 2, {"answer": "Ada"}]


async def test_a_submit_in_doubt_is_not_sent_to_another_store(serve, own):
    old, new = [await serve(sample_runtime(origins=[own.origin])) for _ in range(2)]
    proxy = await old.proxy()
    await own.open(proxy.url)
    await own("lost = failure((await session.submit('ask')).result())")
    proxy.stall()
    await own("doubt = failure(session.submit('echo'))")
    proxy.target = new.url
    proxy.cut()
    lost, doubt, jobs = await own("return [await lost, await doubt, await all(session.jobs())]")
    assert (lost["code"], doubt["code"], jobs) == ("JOB_NOT_FOUND", "UNAVAILABLE", [])
    assert "another store" in doubt["message"]


async def test_events_that_a_restore_took_back_end_the_wait(own, tmp_path):
    def started(port):
        runtime = arcp.Runtime(store=f"sqlite:///{tmp_path}/store/jobs.db", origins=[own.origin])

        @runtime.agent(durable=True)
        async def parrot(input, ctx):
            while True:
                await ctx.say(await ctx.receive())

        return runtime.serve("127.0.0.1", port)

    (tmp_path / "store").mkdir()
    async with started(0) as server:
        await own.open(server.url)
        await own("job = await session.submit('parrot'); ended = failure(job.result())")
    shutil.copytree(tmp_path / "store", tmp_path / "backup")
    async with started(port := urlsplit(server.url).port):
        await own("await job.send('lost'); await first(job, 'text')")
    shutil.rmtree(tmp_path / "store")
    shutil.copytree(tmp_path / "backup", tmp_path / "store")
    async with started(port):
        assert (await own("return ended"))["code"] == "RESUME_WINDOW_EXPIRED"
