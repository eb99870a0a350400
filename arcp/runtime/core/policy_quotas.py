"""Today's quota for a job that is taken from the store, perhaps long after its submit."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

from arcp.clock import Clock
from arcp.errors import ARCPError
from arcp.runtime.core.settings import Settings
from arcp.runtime.core.tasks import Tasks
from arcp.runtime.rules import quota
from arcp.runtime.rules.identity import Principal
from arcp.runtime.rules.policy import Policy
from arcp.runtime.rules.quota import Quota
from arcp.throttle import Throttle

logger = logging.getLogger("arcp.runtime")

_FRESH_FOR = 1.0
_FAILURES_LOGGED = 10

_Answer = Quota | None  # It is empty for no quota, and `None` where the policy does not say.


class _NeedsClaims(BaseException):
    """An `except Exception` in the policy must not go on to a guess, which it might cache."""


class _LostClaims(Mapping[str, Any]):
    """A job's row does not keep its submitter's claims."""

    was_read = False

    def _refuse(self) -> NoReturn:
        self.was_read = True
        raise _NeedsClaims

    def __getitem__(self, name: str) -> Any:
        self._refuse()

    def __iter__(self) -> Iterator[str]:
        self._refuse()

    def __len__(self) -> int:
        self._refuse()


class PolicyQuotas:
    """Where the policy cannot tell from a principal's name, a job keeps the quota of its submit."""

    def __init__(self, settings: Settings, clock: Clock, tasks: Tasks, *, shared: bool) -> None:
        source = settings.policy
        self._function = source if callable(source) else None
        self._fixed = None if source is None or callable(source) else quota.parse(source.quota)
        # A node that knows no callers may only work for the nodes that do.
        self._is_worker = shared and source is None and not settings.authenticator.required
        self._patience = settings.limits.handshake_timeout
        self._clock = clock
        self._tasks = tasks
        self._answers: dict[str, _Answer | asyncio.Task[_Answer]] = {}
        self._asked_at = (0.0, 0.0)
        self._failures = Throttle(_FAILURES_LOGGED)

    async def today(self, principal: str, at_submit: Quota | None) -> Quota | None:
        if self._function is None:
            return at_submit if self._is_worker else self._fixed
        now = self._tasks.loop.time(), self._clock.now()
        if any(new - old > _FRESH_FOR for new, old in zip(now, self._asked_at, strict=True)):
            self._answers, self._asked_at = {}, now
        if principal not in self._answers:
            self._answers[principal] = self._ask(principal)
        if isinstance(answer := self._answers[principal], asyncio.Task):
            if not answer.done():
                await asyncio.wait([answer])
            answer = answer.result()
        return at_submit if answer is None else answer or None

    def _ask(self, principal: str) -> _Answer | asyncio.Task[_Answer]:
        """A plain function needs no wait, so its jobs start in the order of the queue."""
        assert self._function is not None
        claims = _LostClaims()
        with self._tolerating(principal, claims):
            policy = self._function(Principal(principal, claims))
            if inspect.isawaitable(policy):
                return self._tasks.spawn(self._await(policy, principal, claims))
            return _quota_of(policy, claims)
        return None

    async def _await(
        self, policy: Awaitable[Policy | None], principal: str, claims: _LostClaims
    ) -> _Answer:
        with self._tolerating(principal, claims):
            async with asyncio.timeout(self._patience):
                return _quota_of(await policy, claims)
        return None

    @contextmanager
    def _tolerating(self, principal: str, claims: _LostClaims) -> Iterator[None]:
        try:
            yield
        except (_NeedsClaims, BaseExceptionGroup, ARCPError):
            pass
        except Exception:
            if not claims.was_read and self._failures.allows():
                logger.exception("the policy callable failed for %s", principal)


def _quota_of(policy: Policy | None, claims: _LostClaims) -> _Answer:
    return None if policy is None or claims.was_read else quota.parse(policy.quota) or {}
