"""What a generated agent reports of itself, outside of the runtime and its store."""

import asyncio
import itertools
from collections import Counter
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial

import arcp
from tests.replay.source import TRIES


class Refused(Exception):
    """The failure of a step, which its program handles."""


@dataclass(eq=False)
class Execution:
    """One run of a step's body. Its `token` is its value or its failure's message."""

    label: str
    token: str
    run: "Witness"
    inside: "Execution | None"
    nested: bool
    began: int
    ended_at: float | None = None
    ending: str | None = None


@dataclass(frozen=True)
class Outcome:
    label: str
    value: str | None
    run: "Witness"
    order: int


@dataclass(frozen=True)
class Emission:
    kind: str
    label: str
    content: str
    run: "Witness"
    inside: Execution | None


@dataclass
class History:
    """All that happened to one job."""

    runs: list["Witness"] = field(default_factory=list)
    executions: list[Execution] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    emissions: list[Emission] = field(default_factory=list)
    children: dict[str, str] = field(default_factory=dict)  # The input of each, by its job's id.
    tries: Counter = field(default_factory=Counter)
    order: itertools.count = field(default_factory=itertools.count)
    # The rest is what the caller did and saw.
    sent: list[str] = field(default_factory=list)
    answers: dict[str, str] = field(default_factory=dict)  # The prompt of each accepted answer.
    events: list = field(default_factory=list)
    error: arcp.ARCPError | None = None
    complaints: list[str] = field(default_factory=list)


_inside = ContextVar("inside", default=None)


class Witness:
    """One run of the agent. After its node has crashed, nothing that it does counts."""

    def __init__(self, history, life, timing, ctx):
        self.number = len(history.runs)
        self.life = life
        self.finished = False
        self.budget = None
        self._history = history
        self._timing = timing
        self._ctx = ctx
        history.runs.append(self)

    def _note(self, entries, entry):
        if not self.life.crashed:
            entries.append(entry)

    def end(self):
        self.finished, self.budget = True, self._ctx.budget.get("USD")

    # Whatever differs from run to run

    def delay(self, label):
        return self._timing.delay(self.number, label)

    def fresh(self):
        return f"fresh in run {self.number}"

    def in_any_order(self, items):
        return self._timing.chance(self.number, next(self._history.order)).sample(items, len(items))

    # Outcomes

    def got(self, label, value):
        if isinstance(value, Refused):
            value = f"failed {value}"
        elif isinstance(value, arcp.Timeout):
            value = "timeout"
        elif isinstance(value, BaseException):
            raise value
        self._note(self._history.outcomes, Outcome(label, value, self, next(self._history.order)))
        return value

    async def see(self, label, call):
        try:
            return self.got(label, await call)
        except (Refused, arcp.Timeout) as error:
            return self.got(label, error)

    def see_blocking(self, label, call):
        try:
            return self.got(label, call())
        except (Refused, arcp.Timeout) as error:
            return self.got(label, error)

    # Steps

    @contextmanager
    def running(self, label, *, nested=False, flaky=False):
        earlier = [one for one in self._history.executions if one.label == label]
        token = f"step {label} #{len(earlier)}"
        execution = Execution(label, token, self, _inside.get(), nested, next(self._history.order))
        self._note(self._history.executions, execution)
        outer, ending = _inside.get(), "cancelled"
        _inside.set(execution)
        try:
            yield token
            # The failures pass with time, so a step that wrongly runs again ends in another way.
            if flaky and len(earlier) < self._timing.failures(label, TRIES):
                ending = "failed"
                raise Refused(token)
            ending = "returned"
        finally:
            _inside.set(outer)
            if not self.life.crashed:
                execution.ending, execution.ended_at = ending, self._timing.now()

    async def effect(self, label, *_, flaky=False):
        with self.running(label, flaky=flaky) as token:
            if delay := self.delay(label):
                await asyncio.sleep(delay)
            return token

    async def flaky(self, label, *_):
        return await self.effect(label, flaky=True)

    def effect_blocking(self, label, *_, flaky=False):
        with self.running(label, flaky=flaky) as token:
            self._timing.block(self.delay(label))
            return token

    def flaky_blocking(self, label, *_):
        return self.effect_blocking(label, flaky=True)

    async def count_try(self, label):
        self._history.tries[label] += 1
        return self._history.tries[label]

    # Children

    def _delegate(self, input, fails, key):
        budget = {"USD": 1} if self._ctx.budget else None
        return self._ctx.delegate("child", [input, fails], budget=budget, **key)

    async def child(self, input, *, fails, **key):
        child = await self._delegate(input, fails, key)
        try:
            return await child
        except arcp.PermissionDenied:
            return f"child {child.id} failed"

    def child_blocking(self, input, *, fails, **key):
        def call():
            child = self._delegate(input, fails, key)
            try:
                return child.result()
            except arcp.PermissionDenied:
                return f"child {child.id} failed"

        return call

    # Output

    def _emit(self, kind, label, style, pattern):
        content = {"own": label, "equal": "same", "fresh": f"{label}~{self.number}"}[style]
        content = pattern.format(content)
        self._note(self._history.emissions, Emission(kind, label, content, self, _inside.get()))
        return content

    def say(self, label, style):
        return self._emit("say", label, style, "«{}»")

    def write(self, label, style):
        return self._emit("write", label, style, "«{}»")

    def log(self, label, style):
        return self._emit("log", label, style, "{}")

    def spend(self, label, style):
        return self._emit("spend", label, style, "cost.at.{}")


@asynccontextmanager
async def reaping(tasks):
    """No task outlives the block, and none fails unseen."""
    try:
        yield
        await asyncio.wait(tasks)
    except BaseException:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        raise
    for task in tasks:
        if not task.cancelled():
            task.result()


def queue_of(items):
    queue = asyncio.Queue()
    for item in items:
        queue.put_nowait(item)
    return queue


# These are the globals of a generated program, but for `begin`.
NAMES = {
    "arcp": arcp,
    "asyncio": asyncio,
    "itertools": itertools,
    "partial": partial,
    "Refused": Refused,
    "reaping": reaping,
    "queue_of": queue_of,
}
