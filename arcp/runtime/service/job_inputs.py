"""Reading a job's input back."""

import asyncio
from collections import OrderedDict
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import msgspec

from arcp import threads
from arcp.errors import ARCPError, InvalidRequest
from arcp.pieces import PIECE
from arcp.piecewise import decoding, pacing
from arcp.piecewise.heap import Hold
from arcp.piecewise.writer import Writer
from arcp.runtime.agents.registry import Registry
from arcp.runtime.core.basics import Basics
from arcp.runtime.jobs import memos
from arcp.runtime.rules import access
from arcp.runtime.rules.caller import Caller
from arcp.runtime.service.directory import Directory, take_turn
from arcp.store import parts
from arcp.store.rows import JobRow
from arcp.typed import contents, masking
from arcp.typed.schemas import Schema

_ALL_SECRET: Schema = {"writeOnly": True}
_MASK = msgspec.json.encode(contents.MASK)
_MASKED_IN_A_TURN = 16
_MASKED_KEPT = 4  # So many masked inputs wait for their readers to ask for the next piece,
_MASKED_KEPT_FOR = 10.0  # for this many seconds.


class InputPiece(NamedTuple):
    data: bytes
    size: int  # This is the size of the whole.


def no_input(job: JobRow) -> InvalidRequest:
    return InvalidRequest(
        f"the input of job {job.id} is not stored: arcp 0.1.0 kept it only for a job that was "
        "queued or had retries",
        details={"job_id": job.id, "cause": "input_not_stored"},
    )


class JobInputs:
    def __init__(self, basics: Basics, *, directory: Directory, registry: Registry) -> None:
        self._store = basics.store
        self._tasks = basics.tasks
        self._directory = directory
        self._registry = registry
        self._masked: OrderedDict[str, bytes] = OrderedDict()
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def read(self, caller: Caller, job_id: str | None, offset: int = 0) -> InputPiece:
        """The piece of its JSON at `offset`. All but the owner get it with its secrets masked."""
        job = await self._directory.find(caller, job_id)
        access.require_input(caller, job)
        schema = None if access.owns(caller, job) else self._schema_of_secrets(job)
        if schema is None:
            piece = await self._read_piece(job, offset)
        else:
            async with self._turns.setdefault(caller.principal.name, asyncio.Lock()):
                piece = await self._read_masked(caller, job, schema, offset)
        if piece is None:
            await self._directory.find(caller, job_id)  # It may have been deleted meanwhile.
            raise no_input(job)
        return piece

    async def previews(self, caller: Caller, jobs: list[JobRow]) -> dict[str, str]:
        """By id, what `read` would give of each input that stands in its job's row."""
        found: dict[str, str] = {}
        schemas: dict[str, Schema | None] = {}
        masked = 0
        for job in jobs:
            if not (data := bytes(job.spec.input)) or not access.may_read_input(caller, job):
                continue
            if not access.owns(caller, job):
                if job.agent not in schemas:
                    schemas[job.agent] = self._schema_of_secrets(job)
                if (schema := schemas[job.agent]) is not None:
                    data = _MASK if schema == _ALL_SECRET else masking.masked(data, schema)
                    if (masked := masked + 1) % _MASKED_IN_A_TURN == 0:
                        await take_turn(caller)
            found[job.id] = data.decode(errors="replace")
        return found

    def _schema_of_secrets(self, job: JobRow) -> Schema | None:
        if (agent := self._registry.local.get(job.agent)) is not None:
            by_type = masking.schema_if_secret(agent.input_type)
            if by_type is not None:
                return by_type
        try:
            schema = self._registry.resolve(job.agent).input_schema
        except ARCPError:  # No node has that version now, so nothing tells what is secret.
            return _ALL_SECRET
        return schema if b'"writeOnly":true' in msgspec.json.encode(schema) else None

    async def _read_piece(self, job: JobRow, offset: int) -> InputPiece | None:
        data = bytes(job.spec.input) or await self._store.jobs.memo(job.id, memos.INPUT)
        if data is None:
            return None
        if not parts.is_reference(data):
            return InputPiece(data[offset : offset + PIECE], len(data))
        piece = await parts.read_piece(self._store.database, job.id, data, offset, PIECE)
        return None if piece is None else InputPiece(piece, parts.size_of(data))

    async def _read_masked(
        self, caller: Caller, job: JobRow, schema: Schema, offset: int
    ) -> InputPiece | None:
        if schema == _ALL_SECRET:
            data = _MASK
        elif job.id in self._masked:
            data = self._masked[job.id]
        else:
            await take_turn(caller)
            if (whole := await memos.read_input(self._store.jobs, job)) is None:
                return None
            data = await _mask(whole, schema, caller.principal.name)
            if len(data) > PIECE:
                self._keep_masked(job.id, data)
        return InputPiece(data[offset : offset + PIECE], len(data))

    def _keep_masked(self, job_id: str, data: bytes) -> None:
        self._masked[job_id] = data
        if len(self._masked) > _MASKED_KEPT:
            self._masked.popitem(last=False)
        self._tasks.loop.call_later(_MASKED_KEPT_FOR, self._masked.pop, job_id, None)


async def _mask(data: bytes, schema: Schema, party: str) -> bytes:
    if len(data) <= pacing.TRIFLE:
        return masking.masked(data, schema)
    hold = Hold()
    try:
        value = await pacing.run(decoding.decoded(data, Any, "the input", hold), party)
        # Masking is plain Python, so a thread shares the GIL with the loop.
        value = await threads.run(masking.masked_value, value, schema)
        return await pacing.run(Writer(msgspec.json.encode, hold).text_of(value), party)
    except RecursionError:
        return _MASK
    finally:
        hold.release()
