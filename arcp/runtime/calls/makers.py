"""In which scope a call is made, and under which id."""

import asyncio
import math
import threading
from threading import Thread
from typing import Any

from arcp import typed
from arcp.errors import InvalidRequest
from arcp.runtime.calls import authors
from arcp.runtime.calls.activity import Activity
from arcp.runtime.calls.authors import Latest
from arcp.runtime.calls.call import Call, runner
from arcp.runtime.calls.keepsakes import Keepsakes
from arcp.runtime.calls.kinship import Kinship
from arcp.runtime.calls.recorder import Recorder
from arcp.runtime.calls.scope import Scope, current_scope
from arcp.runtime.core import holdings
from arcp.runtime.rules import captures, fingerprints, kept
from arcp.runtime.rules.legacy import Legacy
from arcp.runtime.rules.recording import ASK, CHILD, EFFECT, STEP, TOOL, describe

_NEED_KEYS = (STEP, ASK, CHILD)
_LONGEST_NAME = 200
_CALLS_IN_A_ROW = 32


class Makers:
    unsteady: bytes | None = None  # This text differs in each attempt, so no id may depend on it.
    keepsakes: Keepsakes | None = None

    def __init__(
        self, root: Scope, recorder: Recorder, activity: Activity, legacy: Legacy | None
    ) -> None:
        self._root = root
        self._recorder = recorder
        self._activity = activity
        self._legacy = legacy
        self._made = self._yielded_at = 0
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

    async def take_turn(self) -> None:
        """Call it before `make`. Most calls go on at once."""
        scope, job = current_scope.get(None), self._recorder.job
        if scope is None or scope.pace is not self._activity:
            scope = self._root
        if scope.has_crowd:
            job.keep(holdings.CALL)
            try:
                with scope.queueing():
                    await job.commons.calls.pass_through(job.row.principal)
            finally:
                job.keep(-holdings.CALL)
        elif (
            self._made - self._yielded_at >= _CALLS_IN_A_ROW
            and not self._recorder.enabled
            and runner() is scope.owner
        ):
            # With nothing to commit, a row of calls would never suspend.
            self._yielded_at = self._made
            await job.commons.yield_loop(job.row.principal)

    def step_began(self, scope: Scope) -> None:
        """A thread pool passes no variables on, so its calls are placed by these steps."""
        if scope.owner is self._activity.main and isinstance(scope.owner, Thread):
            threads = threading.enumerate() if self._recorder.durable else []
            self._own_steps.append((scope, threads))

    def step_ended(self, scope: Scope) -> None:
        if self._own_steps and self._own_steps[-1][0] is scope:
            self._own_steps.pop()

    def make(
        self,
        kind: str,
        name: str,
        arguments: Any = None,
        *,
        key: Any = None,
        hint: Any = None,
        function: Any = None,
        given: tuple[Any, ...] = (),
    ) -> tuple[Scope, Call]:
        """`key` stands for the arguments. `hint` joins them unless the scope's own task calls.

        `function` and what it is `given` are no part of the id.
        """
        scope, running, recorder = self.scope(), runner(), self._recorder
        thread = running if isinstance(running, Thread) else None
        author = authors.author_of(running, scope.owner)
        if key is not None:
            typed.encode(key, f"the key of {describe(kind, name)}")
        facts: list[Any] = [scope.id, "" if kind == ASK else name]  # A prompt is an argument.
        if recorder.enabled or kind == ASK:
            facts.append({"key": key} if key is not None else [arguments])
            facts.append(None if author is scope.owner else hint)
            if (
                hint is not None
                and isinstance(author, asyncio.Task)
                and authors.is_shuffled(author)
            ):
                facts.append(getattr(author.get_coro(), "__qualname__", None))
        form = recorder.job.redact(fingerprints.canonical(facts))
        if self.unsteady is not None:
            form = form.replace(self.unsteady, b"")
        stem = f"{kind}_{fingerprints.digest(form)}"
        latest = scope.equals.get(stem)
        nth = 1 if latest is None else latest.nth + 1
        shown = name if kind == STEP else name[:_LONGEST_NAME]
        call = Call(f"{stem}_{nth}", kind, shown, own=running is scope.owner, thread=thread)
        self._made += 1
        newest_task = math.inf
        if recorder.enabled:
            if kind in _NEED_KEYS and latest is not None and latest.author is not author:
                self._require_order(scope, call, latest, author)
            if kind in _NEED_KEYS and author is not scope.owner and thread is None:
                newest_task = authors.newest_task()
            if scope is self._root and call.own:
                authors.note_own_call(self._made)
            if self._own_steps and thread in self._own_steps[-1][1]:
                self._check_thread(call)
            if kind == STEP and not recorder.durable:
                call.nth = scope.names[name] = scope.names.get(name, 0) + 1
        scope.equals[stem] = Latest(nth, author, self._made, scope.last_handed, newest_task)
        if recorder.durable and kind in kept.KINDS and (kind != EFFECT or name == "run"):
            if function is not None and key is None:
                # An argument with no JSON form is null, as is the lack of a hint.
                unseen = given if form.count(b"null") > 1 else ()
                call.captures = captures.of(function, unseen, is_tool=kind == TOOL)
            self._prepare_for_reruns(scope, call, stem, form)
        return scope, call

    def _prepare_for_reruns(self, scope: Scope, call: Call, stem: str, form: bytes) -> None:
        keepsakes = self.keepsakes
        if keepsakes is not None:
            form = keepsakes.as_at_first(form)
        if scope.id:  # The form begins with the scope's id, which has no comma.
            form = form.partition(b",")[2]
        is_plain = keepsakes is None and not scope.id
        call.likeness = stem if is_plain else f"{call.kind}_{fingerprints.digest(form)}"
        if scope.kinship is None:
            scope.kinship = Kinship()
        if keepsakes is None:
            scope.kinship.relate(call, stem, fingerprints.digest)
            return
        retried = scope.kinship.relate(call, stem, keepsakes.digest)
        try:
            keepsakes.place(call, scope.id, scope.place, retried)
        except InvalidRequest as error:
            self._recorder.job.fail(error)
            self._recorder.job.require_live()

    def name_as_released(self, scope: Scope, call: Call, what: Any) -> None:
        """For a job that began under release 0.1.0, find what that recorded of the call."""
        if self._legacy is None:
            return
        past = self._recorder.past
        if (entry := past.ends.get(call.id) or past.starts.get(call.id)) is not None:
            call.legacy = entry.legacy
        else:
            data = typed.encode_as_released(what, "the call")
            call.legacy = self._legacy.name(call.kind, data, in_step=bool(scope.id))
            call.recalled = self._legacy.take(call.legacy)

    def _require_order(self, scope: Scope, call: Call, latest: Latest, author: object) -> None:
        if scope is self._root and authors.comes_after(latest, author, scope.last_handed):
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
