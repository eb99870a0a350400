"""Cancelling the children of jobs that have ended, a few in each turn of the loop."""

import asyncio
from collections import deque
from collections.abc import Mapping
from functools import partial

from arcp.errors import Cancelled
from arcp.lease import Budget
from arcp.runtime.jobs.family import ORPHANED
from arcp.runtime.jobs.job import Job
from arcp.runtime.jobs.mailbox import Mailbox

AT_ONCE = 256  # In one turn, this many end together with their parents.
IN_A_TURN = 32  # The rest follow at this pace.


class Orphans:
    def __init__(self, mailbox: Mailbox) -> None:
        self._mailbox = mailbox
        self._ended = 0
        self._waiting: deque[Job] = deque()
        self._next_turn: asyncio.Handle | None = None

    def cancel(self, ids: list[str], here: Mapping[str, Job]) -> list[Budget]:
        """What they had not spent. One that does not end at once keeps its reservation."""
        unspent, elsewhere = [], []
        for id in ids:
            child = here.get(id)
            if child is None or not child.stored or (child.over and not child.row.ended):
                elsewhere.append(id)
            elif budget := self._cancel_here(child):
                unspent.append(budget)
        if elsewhere:  # These commit with the parent's end, so that no crash leaves one running.
            self._mailbox.cancel_all(elsewhere, ORPHANED)
        return unspent

    def _cancel_here(self, child: Job) -> Budget | None:
        self._come_back()
        if self._ended >= AT_ONCE and not child.over:
            # A crash needs no signal, since a claim cancels a child whose parent has ended.
            self._waiting.append(child)
            child.on_stop(partial(self._signal_if_live, child))
            return None
        self._ended += 1
        child.fail(Cancelled(ORPHANED))
        return child.row.state.budget

    def _signal_if_live(self, child: Job) -> None:
        """It may leave this node before its turn comes."""
        if not child.row.ended:
            self._mailbox.cancel_all([child.id], ORPHANED)

    def _come_back(self) -> None:
        if self._next_turn is None:
            self._next_turn = asyncio.get_running_loop().call_soon(self._go_on)

    def _go_on(self) -> None:
        self._next_turn, self._ended = None, 0
        for _ in range(min(len(self._waiting), IN_A_TURN)):
            self._waiting.popleft().fail(Cancelled(ORPHANED))
        if self._waiting:
            self._come_back()
