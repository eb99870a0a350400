"""Making the calls of one hook, whatever its code does."""

import asyncio
import inspect
import logging
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial

import msgspec

from arcp import deadlines, raised, threads
from arcp.client.listing import to_info
from arcp.runtime.core import hooks
from arcp.runtime.core.alarm import Alarm
from arcp.runtime.core.basics import Basics
from arcp.runtime.core.hooks import Hook, Hooks
from arcp.runtime.core.stats import Stats
from arcp.runtime.jobs.outbox import Snapshot
from arcp.store.hook_calls import Head, OwedCall, Retry
from arcp.throttle import Throttle
from arcp.wire import bodies

logger = logging.getLogger("arcp.runtime")

_PLACES = 64  # A call takes one, and one more for each MiB that it holds.
_PLACES_FOR_A_PRINCIPAL = 32
_MOST_UNENDED = 256  # This counts those that go on past their timeout too, as a thread does.
_LONGEST_RETRY = 300.0

_read_snapshot = msgspec.json.Decoder(Snapshot).decode


def _places_for(size: int) -> int:
    return min(1 + size // 1024**2, _PLACES_FOR_A_PRINCIPAL)


class HookCaller:
    """It keeps each outcome until the runner has stored it. Each hook has its own places."""

    def __init__(
        self, hook: Hook, among: Hooks, basics: Basics, stats: Stats, alarm: Alarm
    ) -> None:
        self.key = hook.key
        self.outcomes: dict[str, Retry | None] = {}  # A call that is over has no retry.
        self.running: dict[str, tuple[OwedCall, deadlines.Deadline]] = {}
        self.last_served = ""  # Among many calls, the principals after this one have their turn.
        self._hook = hook
        self._among = among
        self._clock = basics.clock
        self._tasks = basics.tasks
        self._limits = basics.settings.limits
        self._stats = stats
        self._alarm = alarm
        self._unended: set[asyncio.Task[None]] = set()
        self._taken: Counter[str] = Counter()
        self._complaints = Throttle(3)
        self._alarms = Throttle(20)
        self._stopped = False

    @property
    def room(self) -> int:
        if self._stopped:
            return 0
        return min(_PLACES - self._taken.total(), _MOST_UNENDED - len(self._unended))

    def choose(self, due: Iterable[Head]) -> list[Head]:
        """Principals take turns, and the one with the fewest calls under way goes first."""
        taken, room = self._taken.copy(), self.room
        ranked: list[tuple[int, int, Head]] = []
        for head in {head.id: head for head in due}.values():
            is_new = head.id not in self.running and head.id not in self.outcomes
            if is_new and taken[head.principal] < _PLACES_FOR_A_PRINCIPAL:
                ranked.append((taken[head.principal], len(ranked), head))
                taken[head.principal] += _places_for(head.size)
        chosen = []
        for _, _, head in sorted(ranked):
            if room > 0:
                chosen.append(head)
                room -= _places_for(head.size)
        return chosen

    def start(self, call: OwedCall) -> None:
        if self._stopped:
            return
        task = self._tasks.start_agent(self._call(call), f"hook {self.key}")
        timeout = self._limits.hook_timeout
        deadline = deadlines.Deadline(timeout, partial(self._time_out, call, task))
        self.running[call.id] = call, deadline
        self._taken[call.principal] += _places_for(call.size)
        self._unended.add(task)
        task.add_done_callback(partial(self._task_ended, call))

    def stop(self) -> None:
        """The calls under way stay owed."""
        self._stopped = True
        for _, deadline in self.running.values():
            deadline.cancel()
        self.running.clear()
        for task in self._unended:
            task.cancel()

    async def _call(self, call: OwedCall) -> None:
        hooks.calling.set(self._among)
        try:
            snapshot = _read_snapshot(call.data)
            work = partial(self._hook.function, to_info(snapshot.job))
            if self._hook.takes_question and snapshot.question is not None:
                work = partial(work, bodies.to_event(snapshot.question))
            value = work() if self._hook.is_async else await self._in_thread(work)
            while inspect.isawaitable(value):  # It may have returned a call without `await`.
                value = await value
        except BaseException as error:
            if raised.is_from_a_signal(error):
                raise
            self._ended(call, raised.summary(error), error)
        else:
            self._ended(call, None)

    async def _in_thread(self, work: Callable[[], object]) -> object:
        outcome = threads.start(work, "arcp hook")
        try:
            return threads.unpack(*await asyncio.shield(outcome))
        except asyncio.CancelledError:
            if not self._stopped:
                await asyncio.wait([outcome])  # It has timed out, and counts until it ends.
            raise

    def _time_out(self, call: OwedCall, task: asyncio.Task[None]) -> None:
        timeout = self._limits.hook_timeout
        self._ended(call, f"it did not return within the hook_timeout limit of {timeout:g} s")
        task.cancel()
        if len(self._unended) >= _MOST_UNENDED and self._alarms.allows():
            logger.error(
                "%s has %d calls that have not returned, and gets no more until one does",
                hooks.describe(self.key),
                len(self._unended),
            )

    def _task_ended(self, call: OwedCall, task: asyncio.Task[None]) -> None:
        self._unended.discard(task)
        self._tasks.forget_agent(task)
        self._ended(call, "its task was cancelled before it began")
        self._alarm.ring()

    def _ended(
        self, call: OwedCall, problem: str | None, error: BaseException | None = None
    ) -> None:
        """Only the first word on a try counts."""
        current, deadline = self.running.get(call.id, (None, None))
        if current is not call or deadline is None:
            return
        del self.running[call.id]
        deadline.cancel()
        self._taken -= Counter({call.principal: _places_for(call.size)})
        self._stats.hook_calls[self.key] += 1
        self.outcomes[call.id] = None if problem is None else self._failed(call, problem, error)
        self._alarm.ring()

    def _failed(self, call: OwedCall, problem: str, error: BaseException | None) -> Retry | None:
        now, what, about = self._clock.now(), hooks.describe(self.key), {"job_id": call.job_id}
        since = now if call.failing_since is None else call.failing_since
        self._stats.hook_failures[self.key] += 1
        if now - since >= self._limits.hook_patience:
            self._stats.hook_calls_given_up[self.key] += 1
            if self._alarms.allows():
                logger.error(
                    "%s is given up for job %s, after %d tries over the hook_patience limit "
                    "(%d given up on this node): %s",
                    *(what, call.job_id, call.failures + 1),
                    *(self._stats.hook_calls_given_up[self.key], problem),
                    extra=about,
                )
            return None
        delay = min(2.0 ** min(call.failures, 16), _LONGEST_RETRY)
        if self._complaints.allows():
            logger.warning(
                "%s failed for job %s (try %d; %d failures on this node), and is called again "
                "in %g s: %s",
                *(what, call.job_id, call.failures + 1),
                *(self._stats.hook_failures[self.key], delay, problem),
                exc_info=error,
                extra=about,
            )
        return Retry(now + delay, since, call.id)
