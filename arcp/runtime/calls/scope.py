"""The calls of the agent, or of one step's body, and the order in which they get their outcomes.

`rules/recording.py` has the rules. This file keeps them for one scope:

- Outcomes are handed over one at a time, in the order of the log, and only once they are stored.
- Where calls run side by side, the loop goes round a few times after each. The agent has then done
  all that follows from one outcome, such as deciding a race, before it sees the next.
- While the log is being replayed, a call that has no outcome in it waits.
"""

import asyncio
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic
from typing import Any, Protocol

from arcp.runtime.calls.authors import Latest
from arcp.runtime.calls.call import Call, runner
from arcp.runtime.calls.kinship import Kinship
from arcp.runtime.calls.recorder import Recorder
from arcp.runtime.rules.recording import (
    CANCEL,
    ERROR,
    START,
    STEP,
    VALUE,
    Entry,
    Script,
    describe,
    inner_scope,
)
from arcp.runtime.rules.streams import Span

_QUIET_TURNS = 8
_MOST_PAUSES = 32  # A task that emits without end holds the next outcome up for this many pauses.
_PATIENCE = 30.0  # A replay may take this much longer to reach an entry than the first run did.
_YIELD_EVERY = 0.002
CROWD = 256  # With this many calls open, the next ones begin a few in each turn.

current_scope: ContextVar["Scope"] = ContextVar("arcp.scope")


class Pace(Protocol):
    """What a scope needs of its attempt."""

    def opened(self, call: Call, scope: "Scope") -> None: ...

    def blocked(self, call: Call) -> None:
        """The call waits for something other than the runtime's own work."""

    def unblocked(self, call: Call) -> None: ...

    def closed(self, call: Call) -> None: ...

    def skipped(self, start: Entry) -> None:
        """The agent has not come back to this wait."""

    def has_slot(self) -> bool:
        """If not, each scope with open calls is told to `proceed` once it has."""


class Scope:
    place: int | None = 0  # This is the kept place of the step whose body it is, if that has one.
    kinship: Kinship | None = None

    def __init__(self, id: str, owner: object, recorder: Recorder, pace: Pace) -> None:
        self.id = id
        self.owner = owner  # This is the task or the thread that runs its code.
        self.pace = pace
        self.finished = False
        self.last_handed = 0  # This is the number of that outcome's entry.
        self.equals: dict[str, Latest] = {}  # `Makers` keeps these two.
        self.names: dict[str, int] = {}
        self.uses = 0  # Each use of the context in this scope adds to it.
        self.wrote: list[Span] = []
        self.overdue = False  # Outcomes that fell due while the job was away are being handed over.
        self._recorder = recorder
        self._job = recorder.job
        self._script: Script | None = recorder.past.scripts.pop(id, None)
        self._by_name: dict[tuple[str, int], Entry] | None = None  # It is set after a divergence.
        self._within: tuple[Scope, Call] | None = None
        self._open: dict[str, Call] = {}
        self._settled: deque[Call] = deque()
        self._alone = True  # Its latest call was its own task's, with no other open.
        self._quiet = True  # No call has been made since the loop last went round a few times.
        self._crowded = False
        self._turns = self._holds = self._pauses = self._queued = 0
        self._moved_at = self._yielded_at = monotonic()

    @property
    def replaying(self) -> bool:
        return self._script is not None and self._script.next() is not None

    @property
    def replaying_own(self) -> bool:
        """Its own task is known to have gone on to another call."""
        return (
            self._script is not None
            and (entry := self._script.next()) is not None
            and entry.own
            and runner() is self.owner
        )

    @property
    def busy(self) -> bool:
        """It is about to hand something over by itself."""
        return bool(self._turns or self._holds or self._queued or self._settled)

    def is_lone(self, call: Call) -> bool:
        return call.own and len(self._open) == 1

    # A call's way through

    @property
    def has_crowd(self) -> bool:
        return bool(self._queued) or len(self._open) >= CROWD

    @contextmanager
    def queueing(self) -> Iterator[None]:
        """Around a call's wait to be made. To a replay, the whole crowd comes before an outcome."""
        self._queued += 1
        try:
            yield
        finally:
            self._queued -= 1
            if not self._queued:
                self._quieten()

    def recall_in_a_row(self, call: Call) -> Entry | None:
        """A short cut for most of a long replay: a lone call whose value is the next entry."""
        script = self._script
        if script is None or not call.own or self._open or self._turns or self._holds:
            return None
        entry = script.next()
        if entry is None or entry.call != call.id or entry.what != VALUE:
            return None
        if (
            entry.number not in script.calm
            or (now := monotonic()) > self._yielded_at + _YIELD_EVERY
        ):
            return None
        script.advance()
        call.handed, call.outcome = True, entry
        self.last_handed, self._moved_at = entry.number, now
        self._alone, self._crowded, self._pauses = True, False, 0
        return entry

    def open(self, call: Call) -> None:
        self._open[call.id] = call
        call.gap, call.uses, self._quiet = self._move(), self.uses, False
        self.pace.opened(call, self)
        if self._script is not None:
            self._script.made.add(call.id)

    async def recall(self, call: Call) -> Entry | None:
        """Its recorded outcome, in its turn. `None` once the call is to happen now."""
        entry = None
        if self._script is not None:
            waiter = call.wait()
            self.proceed()
            if not waiter.done():
                self.pace.blocked(call)
            elif (now := monotonic()) > self._yielded_at + _YIELD_EVERY:
                self._yielded_at = now
                with self.holding():
                    await asyncio.sleep(0)
            entry = await self._turn_of(call, waiter)
            self._job.require_live()
        if entry is None and self._by_name is not None:
            entry = self._match_loosely(call)
        if entry is None:
            call.live = True
        else:
            self._handed(call, entry)
        return entry

    async def _turn_of(self, call: Call, waiter: asyncio.Future[Entry | None]) -> Entry | None:
        """A step that caught its cancel and went on to an outcome outlasts that cancel again."""
        try:
            return await waiter
        except asyncio.CancelledError:
            end = self._recorder.past.ends.get(call.id)
            if self._job.over or end is None or not end.outlasted_cancel:
                raise
        if waiter.cancelled():
            waiter = call.wait()
            self._quieten()
        return await waiter

    def start(self, call: Call, **fields: Any) -> None:
        if not call.started and call.id not in self._recorder.past.starts:
            call.started = True
            self._recorder.write(self._entry(START, call, gap=call.gap, **fields))

    def start_effect(self, call: Call) -> None:
        """Between two lone calls there is nothing to order, so a start would tell nothing."""
        if not (self._alone and self.is_lone(call)):
            self.start(call)

    def inner(self, call: Call, owner: object) -> "Scope":
        """The scope of the call's body."""
        scope = Scope(inner_scope(self.id, call.id), owner, self._recorder, self.pace)
        scope._within, scope.place = (self, call), call.kept or None
        return scope

    def settle(self, call: Call, what: str, data: bytes, **fields: Any) -> None:
        """Record the outcome. `call.waiter` gets it in its turn."""
        budget = self._job.row.state.budget if self._recorder.durable else None
        entry = self._entry(
            what, call, gap=call.gap, data=data, budget=budget and dict(budget), **fields
        )
        call.outcome, entry.took = entry, call.took
        self._settled.append(call)
        self.pace.unblocked(call)
        self._recorder.write(entry, self.proceed)
        if not self._recorder.enabled:
            self.proceed()

    async def outcome(self, call: Call) -> Entry:
        assert call.waiter is not None
        entry = await call.waiter
        self._job.require_live()
        assert entry is not None
        self._handed(call, entry)
        return entry

    def _handed(self, call: Call, entry: Entry) -> None:
        call.handed, call.outcome = True, entry
        self._crowded = self.uses != call.uses
        self.last_handed = max(self.last_handed, entry.number)
        self._move()

    def close(self, call: Call, **fields: Any) -> None:
        """Unless it has had its outcome, the agent has cancelled it."""
        if not call.handed and not self._job.over:
            self._cancel(call, fields)
        self._open.pop(call.id, None)
        self.pace.closed(call)
        if not call.handed:
            self._quieten()

    def failed(self, call: Call) -> None:
        """An equal call that follows may be its retry."""
        if self.kinship is not None and call.likeness and not self._job.over:
            self.kinship.failed(call)

    def _cancel(self, call: Call, fields: dict[str, Any]) -> None:
        if call in self._settled:
            self._settled.remove(call)
        past, script = self._recorder.past, self._script
        if not call.live:
            end = past.ends.get(call.id)
            if script is not None:
                script.cancelled.add(call.id)
            if not past.knows(call.id) or (end is not None and end.what == CANCEL):
                return
            if end is not None:
                if script is not None and end.number <= script.seen:
                    self._diverge(f"the agent cancelled {call}, whose outcome it had acted on")
                    return
                # The last attempt was lost before it got that outcome, or could record its cancel.
                end.void, call.outcome = True, end
                fields = {"wrote": end.wrote, "held": end.held}
        self._recorder.write(self._entry(CANCEL, call, gap=self._move(), **fields))

    def _entry(self, what: str, call: Call, **fields: Any) -> Entry:
        if self._within is not None and not self.finished:
            # Without its step's start, no replay would notice that it had left this entry behind.
            (outer, step), self._within = self._within, None
            outer.start(step)
        return Entry(
            what,
            call.id,
            self.id,
            call.name,
            own=call.own,
            nth=call.nth,
            after=self.last_handed,
            crowded=self._crowded,
            legacy=call.legacy,
            likeness=None if call.id.startswith(call.likeness) else call.likeness,
            kept=call.kept,
            ties=call.ties,
            **fields,
        )

    def _move(self) -> float:
        """The whole seconds since the scope last made a call or got an outcome."""
        before, self._moved_at = self._moved_at, monotonic()
        return float(int(self._moved_at - before))

    # Handing over

    def proceed(self) -> None:
        while not self._turns and not self._job.over:
            if self._holds and self._pauses < _MOST_PAUSES:
                return
            if self._queued and self._recorder.enabled:
                return
            if self._script is not None:
                if not self._replay_next(self._script):
                    return
                continue
            if not self._settled:
                if self.overdue:
                    self.overdue = False
                    self._job.reconsider_signals()
                return
            call = self._settled[0]
            assert call.outcome is not None
            if call.outcome.number > self._recorder.committed or not self.pace.has_slot():
                return
            if self.uses == call.uses or self._has_been_quiet():
                self._hand_over(self._settled.popleft(), call.outcome)

    def _has_been_quiet(self) -> bool:
        """If not, it lets the tasks that the agent has just made come as far as they can."""
        if not self._quiet and self._recorder.enabled:
            self._quieten()
        return not self._turns

    def _hand_over(self, call: Call, entry: Entry) -> None:
        call.release(entry)
        self._pauses = 0
        self._alone = self.is_lone(call)
        if not self._alone:
            self._quieten()

    def _quieten(self) -> None:
        self._alone = False
        if self._recorder.enabled and not self._job.over:
            if not self._turns:
                asyncio.get_running_loop().call_soon(self._turn)
            self._turns = _QUIET_TURNS

    def _turn(self) -> None:
        self._turns -= 1
        if self._turns:
            asyncio.get_running_loop().call_soon(self._turn)
        else:
            self._quiet = True
            self.proceed()

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Around a pause of the runtime's own, whose length must not decide a race."""
        self._holds += 1
        try:
            yield
        finally:
            self._holds -= 1
            self._pauses += 1
            shared = self._open and not (self._alone and len(self._open) == 1)
            if shared and self._pauses < _MOST_PAUSES:
                self._quieten()
            self.proceed()

    # Replaying

    def _replay_next(self, script: Script) -> bool:
        """False if the agent has yet to come to the next entry."""
        if (entry := script.next()) is None:
            self._go_live()
            return True
        call = self._open.get(entry.call)
        if entry.what in (VALUE, ERROR) and call is not None and call.waiter is not None:
            if call.waiter.done():  # It is being cancelled.
                return False
            if entry.number not in script.calm and not self._has_been_quiet():
                return False
            script.advance()
            self.pace.unblocked(call)
            self._hand_over(call, entry)
            return True
        if entry.own and call is None and any(map(self._blocks_own_task, self._open.values())):
            self.give_up_on_next()
        return False

    def _blocks_own_task(self, call: Call) -> bool:
        return call.own and call.waiter is not None and not call.waiter.done()

    def _go_live(self) -> None:
        self._script = None
        for call in list(self._open.values()):
            self.pace.unblocked(call)
            call.release()
        if len(self._open) > 1:  # No answer may come before all of them have seen their deadlines.
            self.overdue = True
            self._quieten()

    def awaited(self) -> Entry | None:
        """The entry that holds the replay up."""
        return None if self._script is None or self.busy else self._script.next()

    def awaits_a_cancel(self) -> bool:
        """Whether the agent cancelled one of its open calls before it got another outcome."""
        for entry in self._script.rest() if self._script is not None else ():
            if entry.what in (VALUE, ERROR):
                break
            if entry.what == CANCEL and entry.call in self._open:
                return True
        return False

    def has_waited_too_long_for(self, entry: Entry) -> bool:
        return monotonic() > self._moved_at + entry.gap + _PATIENCE

    def give_up_on_next(self) -> None:
        """The agent will not come to the next entry."""
        if self._script is None or (entry := self._script.next()) is None:
            return
        if self._recorder.past.may_skip(entry):
            self.pace.skipped(entry)
            self._recorder.forget(entry.call)
            self._quieten()
            return
        before, past = describe(entry.kind, entry.name), self._recorder.past
        if entry.call in self._open:
            self._diverge(f"the agent had cancelled {before}, and now it waits for it")
            return
        calls = sorted(self._open.values(), key=lambda call: past.knows(call.id))
        now = str(calls[0]) if calls else "nothing"
        if now == before:
            now += " with other arguments"
        self._diverge(f"the agent had called {before}, and now it calls {now}")

    def end(self) -> None:
        """Its code has returned."""
        script, past = self._script, self._recorder.past
        for entry in script.rest() if script is not None else ():
            if script is not None and entry.call not in script.made and not past.may_skip(entry):
                before = describe(entry.kind, entry.name)
                self._diverge(f"the agent had called {before}, and now it returns without it")
                return

    def _diverge(self, how: str) -> None:
        self._recorder.diverged(how)
        if not self._job.over:
            self.loosen()

    def loosen(self) -> None:
        """Give up the order, as an agent with `retries` may."""
        if self._script is not None:
            steps = [one for one in self._script.rest() if one.kind == STEP and one.nth]
            self._by_name = {(one.name, one.nth): one for one in steps}
            self._go_live()

    def _match_loosely(self, call: Call) -> Entry | None:
        assert self._by_name is not None
        end = self._recorder.past.ends.get(call.id)
        if end is not None and end.what == CANCEL:
            self._recorder.forget(call.id)
            return None
        if end is None and call.kind == STEP:
            end = self._by_name.get((call.name, call.nth))
        if end is None or end.void or end.what == CANCEL:
            return None
        end.void = True  # No other call may get it, whether by its id or by its name.
        if end.what == START:  # It takes that step's place, and so finds what its body recorded.
            if end.call not in self._open and call.id not in self._recorder.past.starts:
                self._open[end.call] = self._open.pop(call.id)
                call.id = end.call
            return None
        return end
