"""Bringing a stored session back, a piece in each turn of the loop however long its ledger is."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from arcp.errors import ResumeWindowExpired, Unavailable
from arcp.runtime.rules import access
from arcp.runtime.rules.caller import Caller
from arcp.runtime.rules.ledger import Followed, Ledger, Span
from arcp.runtime.sessions.delivery import Delivery
from arcp.runtime.sessions.pacer import Pacer
from arcp.runtime.sessions.peer import Peer
from arcp.store import histories
from arcp.store.database import Row, Sql
from arcp.store.store import Store
from arcp.wire import messages as m

_SHORT_LEDGER = 8192  # These are bytes. Any number of such ledgers may be read side by side.
_IDS_AT_ONCE = 256


class Restored(NamedTuple):
    epoch: int
    ledger: Ledger
    follows: dict[str, Followed]
    replay: list[Span]


Restore = Callable[[Sql, int], Awaitable[Restored]]


class _Reading:
    """A ledger that is read ahead of the transaction which takes its session."""

    def __init__(self, session_id: str, resume: m.Resume) -> None:
        self._session_id = session_id
        self._resume = resume
        self._begin()

    def _begin(self) -> None:
        self._ledger = Ledger()
        self._follows: dict[str, Followed] = {}
        self._first = self._last = 0

    def add(self, rows: Sequence[Row]) -> None:
        if rows:
            self._first, self._last = self._first or rows[0][0], rows[-1][0]
            self._ledger.read(rows, self._follows)

    async def finish(self, sql: Sql, epoch: int) -> Restored:
        """The session's older link, on another node, may have written to the ledger meanwhile."""
        ledger_rows = "FROM arcp_ledger WHERE session_id = ?"
        if self._first:
            ((first,),) = await sql.rows(f"SELECT min(number) {ledger_rows}", self._session_id)
            if first != self._first:  # A snapshot has replaced what was read.
                self._begin()
        later = f"SELECT number, data {ledger_rows} AND number > ? ORDER BY number"
        self.add(await sql.rows(later, self._session_id, self._last))
        replay = self._ledger.since(self._resume.last_event_seq)
        if (wanted := self._resume.last_request_id) is not None:
            # Without that request's follow, the client would wait for a job that nobody sends it.
            entries: list[Followed | Span] = [*self._follows.values(), *replay]
            if all(entry.route.request_id != wanted for entry in reversed(entries)):
                raise ResumeWindowExpired("the session lacks its last request; start a new session")
        return Restored(epoch, self._ledger, self._follows, replay)


async def take(
    store: Store,
    pacer: Pacer,
    peer: Peer,
    session_id: str,
    resume: m.Resume,
    take_session: Callable[[Restore], Awaitable[Restored]],
) -> Restored:
    """`take_session` is the store's transaction. A failure leaves the session as it was."""
    reading = _Reading(session_id, resume)
    if await histories.fits(store.database, histories.LEDGER, session_id, _SHORT_LEDGER):
        return await take_session(reading.finish)
    async with pacer.resuming:
        async for rows in histories.pages(store.database, histories.LEDGER, session_id):
            if peer.link.closure is not None:  # Its client will come again, with the same token.
                raise Unavailable("the link closed during the resume")
            reading.add(rows)
        return await take_session(reading.finish)


async def require_still_visible(store: Store, caller: Caller, restored: Restored) -> None:
    """§7.6: today's policy may not let it watch what it subscribed to under an earlier one."""
    entries: list[Followed | Span] = [*restored.follows.values(), *restored.replay]
    sights: dict[str, int] = {}
    for route in (entry.route for entry in entries if not entry.route.submitted):
        sights[route.job_id] = max(route.sight, sights.get(route.job_id, route.sight))
    ids = list(sights)
    for start in range(0, len(ids), _IDS_AT_ONCE):
        if start:
            await asyncio.sleep(0)
        ties = await store.jobs.listings.ties(
            caller.principal.name, ids[start : start + _IDS_AT_ONCE]
        )
        for id, (owner, is_approver) in ties.items():
            today = access.sight_by_ties(caller, owner, is_approver=is_approver)
            if today is None or today < sights[id]:
                raise ResumeWindowExpired(
                    "the policy no longer lets the session watch one of its jobs; "
                    "start a new session"
                )


async def follow_again(store: Store, delivery: Delivery, restored: Restored) -> None:
    """A log can be gone after a sweep, and shorter than what was sent of it after a failover."""
    replayed: dict[str, int] = {}
    for span in restored.replay:
        if (last := span.pos + span.count - 1) > replayed.get(span.route.job_id, 0):
            replayed[span.route.job_id] = last
    ids = list(restored.follows | replayed)
    for start in range(0, len(ids), _IDS_AT_ONCE):
        if start:
            await asyncio.sleep(0)
        some = ids[start : start + _IDS_AT_ONCE]
        cursors = {id: one.cursor for id in some if (one := restored.follows.get(id)) is not None}
        delivery.reopen(some)
        lengths = await store.jobs.log_lengths(some)
        if any(replayed.get(id, 0) > lengths.get(id, 0) for id in some):
            raise ResumeWindowExpired("the events to replay have been deleted; start a new session")
        if any(cursor > lengths.get(id, cursor) for id, cursor in cursors.items()):
            raise ResumeWindowExpired(
                "the store has lost events that were sent; start a new session"
            )
        delivery.catch_up(some, lengths)
