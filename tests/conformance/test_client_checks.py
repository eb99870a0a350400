"""A client check fails for its own rule alone, and for each part of that rule."""

import asyncio
import json

import pytest
from arcp_conformance.check import Spec
from arcp_conformance.client.checks import CLIENT_CHECKS
from arcp_conformance.client.target import ClientTarget
from arcp_conformance.runner import run_checks

from tests.conformance.client_faults import assumes, fails_the_job, leaks, refuses_if
from tests.conformance.mangled_driver import MangledDriver
from tests.conformance.mangling import DELETE, Rule, answer, put, swap
from tests.support.waiting import soon

CHECKS = {check.id: check for check in CLIENT_CHECKS}


async def judged(ids, *rules, driver=MangledDriver):
    async def start():
        return driver(rules)

    async with ClientTarget(start, False, 10) as target:
        results = await soon(run_checks([CHECKS[id] for id in ids], target, len(ids)), 100)
    return {result.check.id: result for result in results}


def failures(results):
    return {id: result.expected for id, result in results.items() if result.verdict != "pass"}


async def test_a_client_that_breaks_what_only_v1_0_asks_fails_no_check_of_v1_1():
    results = await judged(
        [id for id, check in CHECKS.items() if check.basis in (Spec.V1_1, Spec.V1_0)],
        put("job.submit", "arcp", DELETE),
        put("job.cancel", "payload/job_id", lambda _, hop: hop.first("job.cancel", "job_id")),
        put("job.cancel", "job_id", DELETE),
        answer("session.bye", "session.bye"),
        fails_the_job("x-vendor.weather"),
        leaks("session.welcome", "payload.resume_token"),
    )
    assert failures(results).keys() == {id for id in results if CHECKS[id].basis is Spec.V1_0}


async def test_a_client_may_read_an_inline_result_from_output():
    reads_output = put(
        "job.result", "payload/result", lambda _, hop: hop.first("job.result", "payload.output")
    )
    assert failures(await judged(["client.plain-frames"], reads_output)) == {}


async def test_a_client_that_needs_more_fields_fails_only_the_check_of_that():
    results = await judged(
        ["client.plain-frames", "client.job-error", "client.refused.submit"],
        put("session.hello", "payload/client_name", "flat"),
        refuses_if("job.accepted", lambda frame: "reply_to" not in frame["payload"]),
        refuses_if("job.accepted", lambda frame: "id" not in frame["payload"]["lease"]),
        refuses_if("job.error", lambda frame: "job_id" not in frame["payload"]),
        refuses_if("AGENT_NOT_AVAILABLE", lambda frame: "reply_to" not in frame["payload"]),
        put("job.accepted", "payload/lease", {}),
    )
    assert failures(results) == {"client.plain-frames": "submit to succeed"}


async def test_a_client_of_v1_0_is_not_held_to_session_close():
    results = await judged(["client.close"], put("session.hello", "arcp", "1"))
    assert results["client.close"].verdict == "skip"


async def test_a_client_that_listens_only_once_submit_has_returned_misses_an_instant_result():
    class ListensLate(MangledDriver):
        def __init__(self, rules):
            super().__init__([Rule("job.result", self.hear)])

        def hear(self, frame, hop):
            listening = frame["job_id"] in self._driver.jobs
            return [frame if listening else frame | {"payload": {"final_status": "success"}}]

    results = await judged(["client.instant-result", "client.events"], driver=ListensLate)
    assert failures(results) == {"client.instant-result": 'the result to be {"a": 1}'}


class NeverCloses(MangledDriver):
    """Its close does the work, and does not return."""

    async def _answer(self, command):
        await super()._answer(command | {"id": None} if command["op"] == "close" else command)


async def test_a_close_that_hangs_fails_no_check_of_something_else(monkeypatch):
    monkeypatch.setattr("arcp_conformance.client.target._CLOSE_GRACE", 0.2)
    ids = ["client.bad-frames", "client.lost.submit"]
    assert failures(await judged(ids, driver=NeverCloses)) == {}


async def test_a_drivers_start_does_not_count_against_the_timeout():
    class SlowToStart(MangledDriver):
        async def send(self, text):
            reply = json.dumps({"id": json.loads(text)["id"], "value": "slow"})
            asyncio.get_running_loop().call_later(0.2, self._replies.put_nowait, reply)

    async def start():
        return SlowToStart(())

    async with ClientTarget(start, False, 0.01) as target:
        assert target.name == "slow"


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
async def test_a_secret_in_a_log_is_found(stream):
    class Logs(MangledDriver):
        def __init__(self, rules):
            super().__init__([Rule(type, self.log) for type in ("session.welcome", "job.accepted")])
            self.logged = ""

        def log(self, frame, hop):
            if stream == "stdout":
                self._replies.put_nowait(json.dumps({"received": frame}))
            else:
                self.logged += json.dumps(frame)
            return [frame]

        def stderr(self):
            return self.logged

    assert failures(
        await judged(["client.private-token", "client.private-credential"], driver=Logs)
    ) == {
        "client.private-token": "the resume token to stay out of logs",
        "client.private-credential": "the credential to stay out of logs",
    }


SECOND_FAULTS = [
    ("client.lease-features", "no model.use", assumes("model.use")),
    ("client.features", "negotiated features", assumes("subscribe")),
    ("client.job-error", "PERMISSION_DENIED", swap("job.error", "PERMISSION_DENIED", "TIMEOUT")),
    (
        "client.broken-stream",
        "result to raise",
        swap("result_chunk", '"more": true', '"more": false'),
    ),
    (
        "client.bye",
        "the client's session.bye",
        Rule("session.close", lambda frame, hop: [frame | {"type": "session.bye"}, frame]),
    ),
    # This client takes no notice of the runtime's bye, and submits as before.
    ("client.bye", "the runtime's session.bye", Rule("session.bye", lambda frame, hop: [])),
]


async def test_a_check_of_several_things_catches_each():
    runs = await asyncio.gather(*(judged([id], rule) for id, _, rule in SECOND_FAULTS))
    for (id, complaint, _), results in zip(SECOND_FAULTS, runs, strict=True):
        assert complaint in results[id].expected, id
