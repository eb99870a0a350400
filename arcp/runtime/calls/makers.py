"""Who makes a call, in which scope, and so under which id."""

import asyncio
import threading
from contextvars import ContextVar
from threading import Thread
from types import CodeType
from typing import Any
from weakref import ref

from arcp import typed
from arcp.errors import InvalidRequest
from arcp.runtime.calls import sight
from arcp.runtime.calls.activity import Activity
from arcp.runtime.calls.call import Call, runner
from arcp.runtime.calls.recorder import Recorder
from arcp.runtime.calls.scope import Scope, current_scope
from arcp.runtime.rules import fingerprints
from arcp.runtime.rules.legacy import Legacy
from arcp.runtime.rules.recording import ASK, CHILD, STEP, describe

# A new task starts with a copy of its maker's variables, and so learns from this who that was.
_last_maker: ContextVar[ref[asyncio.Task[Any]] | None] = ContextVar("arcp.maker", default=None)
# It learns from this, too, how many calls had been made at the agent's own latest one.
_born_after: ContextVar[int] = ContextVar("arcp.born_after", default=0)
_call_codes: set[CodeType] = set()

_NEED_KEYS = (STEP, ASK, CHILD)
_LONGEST_NAME = 200


class NotingMaker:
    """A method of the context, whose lookup notes the task that is about to call it.

    In `gather(ctx.step(...), ctx.step(...))` each call gets a task of its own. But one task has
    made both, in an order that no timing changes, so they need no keys.
    """

    def __init__(self, method: Any) -> None:
        self._method = method
        _call_codes.add(method.__code__)

    def __get__(self, context: object, kind: type | None = None) -> Any:
        task = asyncio.current_task() if asyncio._get_running_loop() else None
        _last_maker.set(None if task is None else ref(task))
        return self._method.__get__(context, kind)


def _maker(running: object, owner: object) -> object:
    if running is owner or not isinstance(running, asyncio.Task):
        return running
    if sight.is_proxy_of(running, owner):
        return owner
    if getattr(running.get_coro(), "cr_code", None) not in _call_codes or _is_shuffled(running):
        return running
    maker = _last_maker.get()
    made_by = (maker and maker()) or running
    return owner if sight.is_proxy_of(made_by, owner) else made_by


def _is_shuffled(task: asyncio.Task[Any]) -> bool:
    """`as_completed` makes its tasks from a set, so in an order that differs from run to run."""
    callbacks = getattr(task, "_callbacks", None) or ()
    return any(getattr(one, "__name__", "").endswith("_completion") for one, _ in callbacks)


class Makers:
    def __init__(
        self, root: Scope, recorder: Recorder, activity: Activity, legacy: Legacy | None
    ) -> None:
        self._root = root
        self._recorder = recorder
        self._activity = activity
        self._legacy = legacy
        self._made = 0
        # These are the steps that the agent's own thread is in, with the threads that were there.
        self._own_steps: list[tuple[Scope, list[Thread]]] = []

    def scope(self) -> Scope:
        scope = current_scope.get(None)
        if scope is None or scope.pace is not self._activity:
            scope = self._own_steps[-1][0] if self._own_steps else self._root
        scope.uses += 1
        if self._activity.idle:
            self._activity.stir()
        return scope

    def step_began(self, scope: Scope) -> None:
        """A thread pool passes no variables on, so its calls are placed by these steps."""
        if scope.owner is self._activity.main and isinstance(scope.owner, Thread):
            threads = threading.enumerate() if self._recorder.durable else []
            self._own_steps.append((scope, threads))

    def step_ended(self, scope: Scope) -> None:
        if self._own_steps and self._own_steps[-1][0] is scope:
            self._own_steps.pop()

    def make(
        self, kind: str, name: str, arguments: Any = None, *, key: Any = None, hint: Any = None
    ) -> tuple[Scope, Call]:
        """`key` stands for the arguments. `hint` joins them unless the scope's own task calls."""
        scope, running, recorder = self.scope(), runner(), self._recorder
        thread = running if isinstance(running, Thread) else None
        maker = _maker(running, scope.owner)
        if key is not None:
            typed.encode(key, f"the key of {describe(kind, name)}")
        # A question's words are its arguments.
        named = "" if kind == ASK else name
        facts: list[Any] = [scope.id, named]
        if recorder.enabled or kind == ASK:
            facts.append({"key": key} if key is not None else [arguments])
            facts.append(None if maker is scope.owner else hint)
            if hint is not None and isinstance(maker, asyncio.Task) and _is_shuffled(maker):
                facts.append(getattr(maker.get_coro(), "__qualname__", None))
        stem = f"{kind}_{fingerprints.digest(recorder.job.redact(fingerprints.canonical(facts)))}"
        count, last_maker, last_made = scope.counts.get(stem, (0, maker, 0))
        self._made += 1
        scope.counts[stem] = count + 1, maker, self._made
        shown = name if kind == STEP else name[:_LONGEST_NAME]
        call = Call(f"{stem}_{count + 1}", kind, shown, own=running is scope.owner, thread=thread)
        if recorder.enabled:
            if last_maker is not maker and kind in _NEED_KEYS:
                self._require_apart(scope, call, last_made)
            if scope is self._root and call.own:
                _born_after.set(self._made)
            if self._own_steps and thread in self._own_steps[-1][1]:
                self._check_thread(call)
            if kind == STEP and not recorder.durable:
                call.nth = scope.names[name] = scope.names.get(name, 0) + 1
        return scope, call

    def name_as_released(self, scope: Scope, call: Call, what: Any) -> None:
        """For a job that began under release 0.1.0, find what that recorded of the call."""
        if self._legacy is None:
            return
        past = self._recorder.past
        if (entry := past.ends.get(call.id) or past.starts.get(call.id)) is not None:
            call.legacy = entry.legacy
        else:
            data = typed.encode(what, "the call")
            call.legacy = self._legacy.name(call.kind, data, in_step=bool(scope.id))
            call.recalled = self._legacy.take(call.legacy)

    def _require_apart(self, scope: Scope, call: Call, other_made: int) -> None:
        """A task is safe if the agent made it after a call of its own that followed the other's.

        A replay ends that call only once the other has been made, so the two keep their order.
        """
        if scope is self._root and call.thread is None and _born_after.get() >= other_made:
            return
        problem = (
            f"two tasks call {call} with the same arguments, so a replay could not tell them "
            "apart; give each call its own key="
        )
        self._recorder.object(InvalidRequest(problem), "A retry may swap their outcomes")
        self._recorder.job.require_live()

    def _check_thread(self, call: Call) -> None:
        if current_scope.get(None) is None:
            problem = (
                f"a thread calls {call} while the agent is in a step, and nothing tells whether "
                "it belongs to that step; submit its work through contextvars.copy_context().run"
            )
            self._recorder.job.fail(InvalidRequest(problem))
            self._recorder.job.require_live()
