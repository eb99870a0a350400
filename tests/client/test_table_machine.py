"""Whatever the order of requests, replies, nacks, cancellations and closes, an entry ends once."""

import asyncio
from collections import Counter
from dataclasses import dataclass

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import arcp
from arcp.client.pending import Feed, PendingTable, Request
from tests.client.script import ONLY_OURS, REQUESTS, Script, entries
from tests.client.voices import VOICES, new_id
from tests.support.waiting import soon

SUCCESS = "success"
KINDS = [kind for kind in REQUESTS if kind != "invoke"]  # which is a submit and a result
PICK = st.integers(0, 7)


@dataclass
class Call:
    task: asyncio.Task
    kind: str
    request: dict | None = None
    job_id: str | None = None
    expected: object = None  # none while it waits
    answered: bool = False

    def expect(self, outcome):
        self.expected = self.expected or outcome

    @property
    def outcome(self):
        if not self.task.done():
            return None
        if self.task.cancelled():
            return asyncio.CancelledError
        return type(error) if (error := self.task.exception()) else SUCCESS


class Ledger:
    """Counts how often each entry of any table is ended."""

    def __init__(self, patch):
        self.added, self.ended = [], Counter()
        self._spy(patch, PendingTable, "add", lambda table, request: self.added.append(request))
        self._spy(
            patch, PendingTable, "add_feed", lambda _, id, feed, kind: self.added.append(feed)
        )
        for kind in (Request, Feed):
            self._spy(patch, kind, "_ended", lambda entry: self.ended.update([entry]))

    @staticmethod
    def _spy(patch, kind, name, note):
        original = getattr(kind, name)
        patch.setattr(kind, name, lambda *args: (note(*args), original(*args))[1])


def while_open(rule):
    return precondition(lambda self: self.open)(rule)


class Machine(RuleBasedStateMachine):
    def __init__(self, voice, ledger, runner):
        super().__init__()
        self.voice, self.ledger, self.run = voice, ledger, runner.run
        ledger.added.clear()
        self.calls, self.open = [], True
        self.script = self.run(Script(voice).__aenter__())
        self.session, self.peer = self.run(self.script.connect())
        self.job = self.run(self.script.job(self.session, self.peer))
        self.jobs = {self.job.id}  # those that the client follows

    def _pick(self, index, among):
        chosen = [call for call in self.calls if among(call)]
        return chosen[-1 - index % len(chosen)] if chosen else None

    @rule(kind=st.sampled_from(KINDS))
    def request(self, kind):
        async def start():
            call = Call(self.script.start(REQUESTS[kind](self.session, self.job)), kind)
            self.calls.append(call)
            if self.open:
                call.request = await self.peer.request()
                call.job_id = new_id("job") if kind == "submit" else None
            else:
                call.expect(arcp.Unavailable)

        if self.voice.resumes or kind not in ONLY_OURS:
            self.run(start())

    @while_open
    @rule(index=PICK)
    def reply(self, index):
        if call := self._pick(index, lambda call: call.request):
            self.run(self.peer.send(self.voice.reply(call.request, call.job_id)))
            if call.kind == "submit" and not call.answered:
                self.jobs.add(call.job_id)
            elif call.kind == "subscribe" and call.expected is None:
                self.jobs.add(call.request["payload"]["job_id"])
            call.answered = True
            call.expect(SUCCESS)

    @while_open
    @rule(index=PICK, as_failure=st.booleans())
    def refuse(self, index, as_failure):
        if call := self._pick(index, lambda call: call.request):
            say = self.voice.fail_early if as_failure and call.job_id else self.voice.nack
            self.run(self.peer.send(say(call.request, "PERMISSION_DENIED")))
            call.answered = True
            call.expect(arcp.PermissionDenied)

    @rule(index=PICK)
    def give_up(self, index):
        if call := self._pick(index, lambda call: call.expected is None):
            call.task.cancel()
            call.expect(asyncio.CancelledError)

    @rule(index=PICK)
    def await_a_result(self, index):
        async def start(call):
            self.calls.append(Call(self.script.start(call.task.result().result()), "result"))
            self.calls[-1].job_id = call.job_id
            if not self.open:
                self.calls[-1].expect(arcp.Unavailable)

        if call := self._pick(index, self._is_running):
            self.run(start(call))

    def _is_running(self, call):
        return call.kind == "submit" and call.expected is SUCCESS and call.job_id in self.jobs

    @while_open
    @rule(index=PICK, fails=st.booleans())
    def end_a_job(self, index, fails):
        if call := self._pick(index, self._is_running):
            id = call.job_id
            end = self.voice.error(id, "TIMEOUT") if fails else self.voice.result(id)
            self.run(self.peer.send(end))
            self.jobs.remove(id)
            for waiter in self.calls:
                if waiter.job_id == id:
                    waiter.expect(arcp.Timeout if fails else SUCCESS)

    @precondition(lambda self: self.open and len(self.calls) > 3)
    @rule(how=st.sampled_from(["client", 1000, None]))
    def close(self, how):
        self.run(soon(self.session.close() if how == "client" else self.peer.end(how)))
        self.open = False
        for call in self.calls:
            call.expect(arcp.Unavailable)

    @invariant()
    def calls_and_table_agree_with_the_model(self):
        async def settle():
            if self.open:
                await self.script.settle(self.session, self.peer)
            else:
                await soon(asyncio.gather(self.job.result(), return_exceptions=True))
            if due := [call.task for call in self.calls if call.expected]:
                await soon(asyncio.wait(due))

        self.run(settle())
        assert [call.outcome for call in self.calls] == [call.expected for call in self.calls]
        waiting = [call.kind for call in self.calls if call.request and call.expected is None]
        # A subscription enters its job at once, beside its request.
        held = len(waiting) + waiting.count("subscribe") + len(self.jobs)
        assert entries(self.session) == (held if self.open else 0)
        table = self.session._exchange.table
        in_table = [*table.waiting(), *(feed for job in table.watches() for feed in job.feeds)]
        for entry in self.ledger.added:
            assert self.ledger.ended[entry] == (entry not in in_table)

    def teardown(self):
        self.run(self.script.__aexit__())
        assert {self.ledger.ended[entry] for entry in self.ledger.added} == {1}


@pytest.mark.parametrize("voice", VOICES)
def test_each_entry_ends_exactly_once(voice, monkeypatch):
    ledger = Ledger(monkeypatch)
    with asyncio.Runner() as runner:
        run_state_machine_as_test(
            lambda: Machine(VOICES[voice](), ledger, runner),
            settings=settings(max_examples=30, stateful_step_count=30),
        )
