"""An agent's values to JSON and back. A large one takes many turns of the loop.

A replay must go as the first run did, however long a value takes. So a call's value is decoded
before its outcome is recorded, while a cancel still counts as the call's own. Where that cannot
be, the scope is held, and a cancel waits as it would for code that never suspends.
"""

import asyncio
from collections.abc import Callable
from typing import Any

from msgspec import Raw

from arcp import threads, typed
from arcp.errors import InvalidRequest
from arcp.piecewise import decoding, pacing, weighing
from arcp.piecewise.heap import Hold
from arcp.piecewise.pacing import Work
from arcp.piecewise.writer import Writer
from arcp.runtime.calls.scope import Scope
from arcp.runtime.jobs.job import Job
from arcp.runtime.rules import fingerprints
from arcp.typed import routes, subclasses


async def encode(job: Job, value: Any, what: str, by: typed.Encode = typed.encode_whole) -> bytes:
    if weighing.fits(value):
        return by(value, what)
    hold = Hold()
    try:
        writer = Writer(lambda piece: by(piece, what), hold)
        return await pacing.run(writer.text_of(value), job.row.principal)
    finally:
        hold.release()


async def encode_in_order(job: Job, scope: Callable[[], Scope], value: Any, what: str) -> bytes:
    """As `encode`, for a call that is yet to be made."""
    if not _may_pause_for(job, value):
        return typed.encode_whole(value, what)
    with scope().holding():
        return await encode(job, value, what)


async def canonical(job: Job, scope: Callable[[], Scope], value: Any) -> Any:
    """What has the fingerprint of `value`, and takes no time to find it."""
    if not _may_pause_for(job, value):
        return value
    with scope().holding():
        text = await pacing.run(fingerprints.canonical_in_steps(value), job.row.principal)
    return value if text is None else Raw(text)


async def digest(job: Job, scope: Callable[[], Scope], content: Any) -> str:
    """Of bytes as they are, and of anything else in its canonical form."""
    if not isinstance(content, bytes):
        content = fingerprints.canonical(await canonical(job, scope, content))
    if not _may_pause_for(job, content):
        return fingerprints.digest(content)
    with scope().holding():
        return await threads.run(fingerprints.digest, content)  # Hashing lets go of the GIL.


def _may_pause_for(job: Job, value: Any) -> bool:
    """Release 0.1.0 knew a job's calls by their order, which a pause would change."""
    return weighing.is_large(value) and (job.row.spec.ordered or not job.row.spec.recorded)


def read(job: Job, data: bytes, kind: Any, what: str) -> asyncio.Future[Any]:
    """Begin to decode. The value is freed in steps, once the agent has dropped it."""

    def work() -> Work[Any]:
        hold = Hold()
        try:
            value = yield from decoding.decoded(data, kind, what, hold)
        except BaseException:
            hold.release()
            raise
        hold.release_after(value, lambda: job.over)
        return value

    reading = pacing.run(work(), job.row.principal)
    reading.add_done_callback(lambda done: done.cancelled() or done.exception())
    return reading


async def decode(job: Job, data: bytes, kind: Any, what: str) -> Any:
    """As `typed.decode`."""
    if pacing.fits(decoding.cost(data, kind)):
        return typed.decode(data, kind, what)
    return await read(job, data, kind, what)


async def decode_recorded(job: Job, scope: Scope, data: bytes, kind: Any, what: str) -> Any:
    """As `decode`, for an outcome that the log says the agent has had."""
    if len(data) <= pacing.STEP:
        return typed.decode(data, kind, what)
    reading = read(job, data, kind, what)
    with scope.holding():
        await _outlast_cancels(job, reading)
    return reading.result()


async def _outlast_cancels(job: Job, reading: asyncio.Future[Any]) -> None:
    task = asyncio.current_task()
    assert task is not None
    before = task.cancelling()
    while not reading.done():
        try:
            await asyncio.wait([reading])
        except asyncio.CancelledError:
            if job.over:
                reading.cancel()
                raise

    def cancel_again() -> None:
        if task.cancelling() > before:  # A timeout that has been left has taken its own back.
            task.uncancel()
            task.cancel()

    if task.cancelling() > before:
        task.get_loop().call_soon(cancel_again)


class Returned:
    """The value of a step or a tool, which comes back from JSON in every attempt."""

    _reading: asyncio.Future[Any] | None = None
    _classes: tuple[type, ...] = ()

    def __init__(self, job: Job, kind: Any, what: str, warn: Callable[[str], None]) -> None:
        """It refuses a type that no value could come back as, before the call has its effect."""
        formless = routes.formless(kind)
        if formless is not None and not subclasses.give_form_to(formless):
            raise InvalidRequest(
                f"{what} is declared to hold a {formless.__name__}, which has no JSON form; "
                "declare and return a dict, a dataclass or a model"
            )
        self._job = job
        self._kind = kind
        self._what = what
        self._warn = warn

    async def encode(self, value: Any) -> bytes:
        job, kind, what = self._job, self._kind, self._what
        if not subclasses.are_possible(kind):
            return await encode(job, value, what, typed.outcome_encoder_for(kind))
        narrowed = subclasses.for_writing(kind, type(value), await _classes_in(job, value))
        self._classes = narrowed.classes
        self._warn_of(narrowed.lost, "; declare a union that names it")
        by = typed.outcome_encoder_for(narrowed.kind)
        return narrowed.headed(await encode(job, value, what, by))

    async def read_ahead(self, data: bytes) -> bytes:
        """Call it within the call's body. A value of the wrong type is recorded all the same."""
        self._reading = None
        narrowed, text = subclasses.for_reading(self._kind, data, self._classes)
        if not pacing.fits(decoding.cost(text, narrowed.kind)):
            self._reading = reading = read(self._job, text, narrowed.kind, self._what)
            try:
                await asyncio.wait([reading])
            finally:
                reading.cancel()
        return data

    async def value(self, scope: Scope, data: bytes) -> Any:
        reading, self._reading = self._reading, None
        narrowed, text = subclasses.for_reading(self._kind, data, self._classes)
        self._warn_of(narrowed.lost, ", as no subclass has that name now; import its module early")
        try:
            if reading is None:
                return await decode_recorded(self._job, scope, text, narrowed.kind, self._what)
            return reading.result()
        except InvalidRequest as error:
            if not narrowed.classes:
                raise
            self._warn(f"{error.message}; so it is read as its declared type, without subclasses")
        return await decode_recorded(self._job, scope, text, self._kind, self._what)

    def _warn_of(self, lost: tuple[str, ...], why: str) -> None:
        for name in lost:
            self._warn(f"{self._what} holds a {name}, which comes back as its declared class{why}")


async def _classes_in(job: Job, value: Any) -> set[type]:
    found: set[type] = set()
    search = subclasses.collect(value, found)
    if weighing.is_large(value):
        await pacing.run(search, job.row.principal)
    else:
        list(search)
    return found
