"""A process that fills the store at a URL, prints notes on it as JSON, and dies as in a crash.

The notes are what its callers saw, for the tests to compare with what a later release reads.
"""

import asyncio
import json
import logging
import math
import os
import sys
from datetime import UTC, datetime
from functools import partial
from unittest import mock

import msgspec

import arcp
from arcp.store.debris import PIECE_BYTES, Debris
from arcp.store.erasures import Erasures
from arcp.store.jobs import Jobs
from arcp.store.retention import Retention
from arcp.store.writes import AddMemo
from arcp.testing import ManualClock
from arcp.wire import features
from tests.store.kept_agents import LARGE, NAP, Keys, add_team, make_runtime
from tests.support.probe import probe
from tests.support.raw import SPECIFIED, Raw
from tests.support.waiting import collect, first, soon, until

START = 1_700_000_000
MODEL_LEASE = {"model.use": ["small"]}


def plain(value):
    """A `JobInfo`, an event or an `ArtifactRef` as JSON values."""

    def describe(error):
        return [error.code, error.message, error.retryable, error.details]

    fields = json.loads(msgspec.json.encode(value, enc_hook=describe))
    return {"class": type(value).__name__, **fields}


async def answer(job, prompt, value):
    await job.answer(await question(job, prompt), value)


async def question(job, prompt):
    async for event in job.events():
        if isinstance(event, arcp.events.InputRequired) and event.prompt == prompt:
            return event.request_id
    raise AssertionError(f"the job ended without asking {prompt!r}")


async def said(job, text):
    async for event in job.events():
        if isinstance(event, arcp.events.Text) and text in event.text:
            return
    raise AssertionError(f"the job ended without saying {text!r}")


async def has_come_to(job, wait):
    return (await job.info()).waiting_for == wait


async def fail_for_dora(info):
    if info.principal == "dora":
        raise ConnectionError


class Writer:
    def __init__(self, store):
        self._store = store
        self._clock = ManualClock(START)
        self._keys = Keys(can_revoke=False)
        self._ids = {}  # Each job's id, by the name that the tests know it by.
        self._notes = {"release": arcp.__version__, "artifacts": {}, "sessions": {}}

    def _runtime(self, **settings):
        # Whoever opens the store waits for this timeout before taking over the jobs.
        runtime = make_runtime(
            self._store, self._clock, self._keys, writing=True, node_timeout=0.5, **settings
        )
        return add_team(runtime, fail_for_dora)

    async def _submit(self, session, name, agent, input=None, **options):
        job = await session.submit(agent, input, idempotency_key=name, **options)
        self._ids[name] = job.id
        return job

    async def run(self):
        runtime = self._runtime()
        async with runtime.serve("127.0.0.1", 0) as server:
            await self._leave_tombstone(runtime)
            await self._leave_debris_and_a_held_job(runtime, server.url)
            async with runtime.connect("bob") as session:
                await session.put_artifact(bytes(1000))
            async with runtime.connect("dora") as session:
                await self._start_team_jobs(session)
            async with runtime.connect("alice") as session:
                await self._end_jobs(session)
                await self._start_durable_jobs(session)
                await self._start_jobs(session)
            await self._leave_detached_session(server.url)

        # The stop has queued the live jobs again. Two slots leave the youngest in the queue.
        runtime = self._runtime(max_running=2)
        async with runtime.serve("127.0.0.1", 0) as server, runtime.connect("alice") as session:
            await self._wait_for_second_attempts(session)
            await self._queue_jobs(session)
            await self._attach_to_queued_job(server.url)
            await self._leave_signals(session)
            await self._leave_an_erasure_and_a_stage(runtime)
            print(json.dumps(await self._finish_notes(session), indent=1), flush=True)
            os._exit(0)

    async def _leave_tombstone(self, runtime):
        # No caller can tell an expired job from a swept one, so this watches the store.
        swept, sweep_jobs = set(), Retention.sweep_jobs

        async def sweep_and_tell(retention, ids, *more):
            await sweep_jobs(retention, ids, *more)
            swept.update(ids)

        with mock.patch.object(Retention, "sweep_jobs", sweep_and_tell):
            async with runtime.connect("alice") as session:
                job = await session.submit("echo", "swept", idempotency_key="swept", ttl=1)
                await job
            while job.id not in swept:  # It stays for as long as its session can resume.
                self._clock.advance(100)
                await asyncio.sleep(0.005)
        self._notes["swept"] = job.id

    async def _leave_debris_and_a_held_job(self, runtime, url):
        mock.patch.object(Debris, "clear_a_piece", mock.AsyncMock(return_value=False)).start()
        async with runtime.connect("carol") as session:
            await session.put_artifact(bytes(PIECE_BYTES + 1), ttl=1)
        raw = await Raw.open(url)
        await raw.hello("alice-token", [*SPECIFIED, features.TTL])
        await raw.submit("echo", "held", ttl_sec=1)
        await raw.expect("job.result")
        await raw.close()
        self._clock.advance(1)
        await probe(runtime).sweep()

    async def _end_jobs(self, session):
        lease = {"tool.call": ["add"], "agent.delegate": ["echo"]}
        report = await self._submit(
            session, "success", "report", {"a": [1.5, None]}, lease=lease, budget="USD:1.50"
        )
        await answer(report, "Name?", "Ada")
        await report
        await collect((await self._submit(session, "error", "fail")).events())
        await (await self._submit(session, "cancelled", "interview")).cancel()
        slow = await self._submit(session, "timed_out", "interview", max_runtime=1)
        await question(slow, "Name?")
        self._clock.advance(1)
        await collect(slow.events())
        await (await self._submit(session, "bytes", "stream", "bytes"))
        await (await self._submit(session, "text", "stream", "text"))
        await (await self._submit(session, "keyed", "echo", {"b": 1, "a": "é"}))
        await (await self._submit(session, "unrevoked", "echo", lease=MODEL_LEASE))
        upload = await session.put_artifact(LARGE, content_type="image/png")
        self._notes["artifacts"]["uploaded"] = upload.uri

    async def _start_durable_jobs(self, session):
        jobs = {}
        for wait in ("answer", "message", "timer", "child"):
            lease = {"agent.delegate": ["listener"]}
            jobs[wait] = job = await self._submit(session, wait, "patient", wait, lease=lease)
            await job.send("first")
            await said(job, "✓")
            await until(partial(has_come_to, job, wait))
        await jobs["answer"].send("early")
        (self._ids["listener"],) = (await jobs["child"].info()).children
        listener = await session.subscribe(self._ids["listener"])
        await until(partial(has_come_to, listener, "message"))

    async def _start_team_jobs(self, session):
        failed = await self._submit(session, "erased", "refund", "A-17", labels={"order": "A-17"})
        await question(failed, "Refund?")
        await failed.cancel()
        again = await failed.rerun(keep_steps=True)
        self._ids["rerun"] = again.id
        await question(again, "Refund?")
        await self._submit(session, "delayed", "echo", "later", delay=NAP)

    async def _leave_an_erasure_and_a_stage(self, runtime):
        # Each has been recorded, as if the node had crashed just after that.
        store = probe(runtime).store
        mock.patch.object(Erasures, "_step", mock.AsyncMock(return_value=[])).start()
        await store.retention.erasures.begin(self._ids["erased"], "dora", self._clock.now())
        stage = store.staging.open("dora", probe(runtime).id)
        await stage.add([AddMemo(stage.job_id, "part", b"of a job that never came")], math.inf)

    async def _start_jobs(self, session):
        await self._park(session, "parked")
        lease = {"agent.delegate": ["echo", "work"]}
        parent = await self._submit(session, "parent", "parent", lease=lease, budget="USD:2.00")
        async for event in parent.events():
            if isinstance(event, arcp.events.Delegate):
                self._ids[f"{event.input} child"] = event.child_job_id
                if event.input == "second":
                    break
        await first(await session.subscribe(self._ids["second child"]), arcp.events.Status)
        await first(await self._submit(session, "lost", "fragile"), arcp.events.Status)
        self._notes["question"] = await self._park(session, "stopped")

    async def _park(self, session, name):
        job = await self._submit(session, name, "interview", name)
        await answer(job, "Name?", "Ada")
        return await question(job, "Age?")

    async def _leave_detached_session(self, url):
        raw = await Raw.open(url)
        await raw.hello("alice-token")
        for _ in range(2):
            self._ids["numbered"] = (await raw.submit("count", 3))["job_id"]
            await raw.expect("job.result")
        await raw.send("job.subscribe", {"job_id": self._ids["error"], "history": True})
        await raw.expect("job.error")
        self._note_session("detached", raw)
        await raw.close()

    def _note_session(self, name, raw):
        frames = [frame for frame in raw.frames if "event_seq" in frame]
        self._notes["sessions"][name] = {"id": raw.session_id, "token": raw.token, "frames": frames}

    async def _wait_for_second_attempts(self, session):
        wanted = {
            "parked": "input_required",
            "parent": "running",
            "second child": "running",
            "lost": "running",
        }

        async def reached():
            jobs = {info.id: (info.status, info.attempt) async for info in session.jobs()}
            return all(jobs[self._ids[name]] == (status, 2) for name, status in wanted.items())

        await until(reached)

    async def _queue_jobs(self, session):
        await self._submit(
            session,
            "queued",
            "work",
            {"text": "naïve"},
            lease={"fs.read": ["/data/**"]},
            budget="USD:1.50",
            expires_at=datetime.fromtimestamp(self._clock.now() + 600, UTC),
        )
        await self._submit(session, "overdue", "echo", max_runtime=30)
        await self._submit(session, "sealed", "reveal", lease=MODEL_LEASE)
        await self._submit(session, "pinning", "read", await session.put_artifact("pinned", ttl=1))
        await self._submit(session, "cancelling", "echo")

    async def _attach_to_queued_job(self, url):
        self._attached = raw = await Raw.open(url)
        await raw.hello("alice-token")
        await raw.send("job.subscribe", {"job_id": self._ids["success"], "history": True})
        await raw.expect("job.result")
        self._ids["followed"] = (await raw.submit("count", 2))["job_id"]
        self._note_session("attached", raw)

    async def _leave_signals(self, session):
        # The node never learns of them, as if it had crashed just after it stored them.
        stored, open_signals = [], Jobs.open_signals

        async def find_none(jobs, node, after):
            stored[:] = await open_signals(jobs, node, after)
            return []

        mock.patch.object(Jobs, "open_signals", find_none).start()
        stopped = await session.subscribe(self._ids["stopped"])
        cancelling = await session.subscribe(self._ids["cancelling"])
        self._unanswered = [
            asyncio.create_task(stopped.answer(self._notes.pop("question"), 36)),
            asyncio.create_task(cancelling.cancel("no longer needed")),
        ]
        await until(lambda: len(stored) == 2)

    async def _finish_notes(self, session):
        events = {}
        for name in ("success", "error", "cancelled", "timed_out"):
            job = await session.subscribe(self._ids[name])
            events[name] = [plain(event) async for event in job.events()]
        return self._notes | {
            "now": self._clock.now(),
            "ids": self._ids,
            "jobs": [plain(info) async for info in session.jobs()],
            "events": events,
            "keys": self._keys.issued,
        }


if __name__ == "__main__":
    logging.getLogger("arcp").setLevel(logging.CRITICAL)  # Revocations fail on purpose.
    with mock.patch("socket.gethostname", return_value="host"):
        asyncio.run(soon(Writer(sys.argv[1]).run(), 60))
