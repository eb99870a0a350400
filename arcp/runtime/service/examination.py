"""Checking an input or a lease that is too large to take at once, before its submit is decided."""

from contextlib import suppress
from typing import Any

from arcp.errors import ARCPError
from arcp.piecewise import decoding, pacing
from arcp.piecewise.heap import Hold
from arcp.piecewise.pacing import Work
from arcp.runtime.agents.registry import Agent, Registry
from arcp.runtime.core import artifacts
from arcp.runtime.core.basics import Basics
from arcp.runtime.core.refusals import as_refusal
from arcp.runtime.jobs import memos
from arcp.runtime.rules import access, grants, inputs
from arcp.runtime.rules.offers import Offer
from arcp.runtime.service.submission import Findings, Submission
from arcp.store.parts import PART_SIZE

_TINY = 64  # Whatever its type, an input of so few bytes is quick to decode.
_FEW = 8  # With so few objects in it, its length tells all.
_FEW_MEMBERS = 64


class Examiner:
    """It keeps no decoded value, since the job may wait in the queue for any time."""

    def __init__(self, basics: Basics, registry: Registry) -> None:
        self._basics = basics
        self._limits = basics.settings.limits
        self._holdings = basics.holdings
        self._registry = registry

    def may_skip(self, submission: Submission) -> bool:
        """Whether the input can be decoded in this turn, or has been examined."""
        if submission.findings is not None:
            return True
        if submission.inherited:  # Only its findings can tell that they are to be pinned.
            return False
        if submission.weight <= _TINY:
            return True
        data, weight = submission.input, submission.weight
        has_parts = _TINY < len(data) <= pacing.STEP and (
            data.count(b"{") > _FEW or data.count(b",") > _FEW_MEMBERS
        )
        if has_parts and (agent := self._agent_for(submission)) is not None:
            weight += decoding.cost(data, agent.input_type) - len(data)
        return pacing.fits(weight)

    async def examine(self, submission: Submission) -> Findings:
        """A principal's inputs go one at a time, and those that wait count as memory held."""
        principal, size = submission.caller.principal.name, len(submission.input)
        try:
            # A repeat must find its job. If it turns out to be new, admission looks for room.
            if submission.key is None or submission.key_is_fresh:
                self._holdings.require_room(principal, size)
            self._holdings.change(principal, size)
            try:
                found = await pacing.run(self._examine(submission), principal)
                if size > PART_SIZE and self._is_likely_new(submission, found):
                    await self._store_ahead(submission)
                return found
            finally:
                self._holdings.change(principal, -size)
        except Exception as error:
            return Findings(unreadable=as_refusal(error))

    def _is_likely_new(self, submission: Submission, found: Findings) -> bool:
        if found.misfit is not None or isinstance(found.lease, ARCPError):
            return False
        return self._offer_for(submission) is not None

    async def _store_ahead(self, submission: Submission) -> None:
        """Everybody on the node waits for the commit of its row, so that should stay small.

        A failure is left for admission to meet, since a repeat needs nothing stored.
        """
        basics, key = self._basics, submission.key
        with suppress(ARCPError):
            basics.journal.require_store()
            basics.journal.require_storable(submission.input)
            may_repeat = not submission.key_is_fresh
            if key and may_repeat and await basics.store.by_keys(key[0], [key[1]]):
                return
            stage = submission.staged(basics)
            stored = memos.in_parts(stage.job_id, memos.INPUT, submission.input)
            await stage.add(stored[:-1], self._limits.stored_bytes)
            stage.rest_of_input = stored[-1:]

    def _examine(self, submission: Submission) -> Work[Findings]:
        data = submission.input
        found = Findings((yield from inputs.examine(data, submission.request, self._limits)))
        if (agent := self._agent_for(submission)) is not None and agent.input_type is not Any:
            hold = Hold()
            try:
                yield
                yield from agent.decode_in_steps(data, hold, keep=False)
            except Exception as error:
                found.misfit = as_refusal(error)
            yield from hold.let_go()
        if found.misfit is None:
            found.referred = yield from artifacts.referred_to_in_steps(data)
            found.referred |= submission.inherited or set()
        if asked := submission.request.lease_request:
            try:
                found.lease = yield from grants.in_turns(submission.caller, asked)
            except ARCPError as error:
                found.lease = error
        return found

    def _agent_for(self, submission: Submission) -> Agent | None:
        """An agent's validators run only for a caller who may run the agent."""
        offer = self._offer_for(submission)
        return None if offer is None else self._registry.local.get(offer.id)

    def _offer_for(self, submission: Submission) -> Offer | None:
        with suppress(ARCPError):
            offer = self._registry.resolve(submission.request.agent)
            access.require_run(submission.caller, offer)
            return offer
        return None
