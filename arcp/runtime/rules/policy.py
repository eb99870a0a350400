"""What the operator lets a principal ask for."""

import logging
import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import cast

from arcp import globs
from arcp import lease as leases
from arcp.errors import InvalidRequest
from arcp.lease import BUDGET, Lease, Steps
from arcp.runtime.rules import links, quota, targets
from arcp.runtime.rules.identity import Principal
from arcp.runtime.rules.rates import checked_cap
from arcp.units import Duration, seconds

logger = logging.getLogger("arcp.runtime")


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    """Caps on one principal. A job gets the part of its request that they allow.

    `agents` and `watch` are patterns of agent names and of other principals whose jobs it may
    see. Without `lease` any lease is granted, except files and the network to a caller from
    beyond loopback, and delegation beyond `agents`. `budget` and `max_runtime` also bind jobs
    that ask for none. `max_running` is how many of its jobs run at once in the whole cluster; the
    rest queue.

    `inspect`, `answer` and `cancel` are patterns like `watch`: whose inputs, answers and messages
    it may read, whose questions it may answer unless they name approvers, and whose jobs it may
    cancel. `quota` caps what all its jobs spend in a `"day"` or a `"month"` of UTC.
    """

    agents: str | Sequence[str] | None = None
    lease: leases.LeaseLike | None = None
    budget: leases.BudgetLike | None = None
    max_runtime: Duration | None = None
    watch: str | Sequence[str] = ()
    max_running: int | None = None
    inspect: str | Sequence[str] = ()
    answer: str | Sequence[str] = ()
    cancel: str | Sequence[str] = ()
    quota: Mapping[str, leases.BudgetLike] | None = None

    def __post_init__(self) -> None:
        parsed = Permissions(self, exposed=False)  # A mistake shows where the policy is written.
        for field in ("watch", "inspect", "answer", "cancel"):
            for pattern in getattr(parsed, field):
                _check_principals(pattern, field)


PolicySource = Policy | Callable[[Principal], Policy | Awaitable[Policy | None] | None] | None


class Permissions:
    """A policy, applied to one session."""

    __slots__ = (
        "_agents",
        "_budget",
        "_exposed",
        "_lease",
        "_max_runtime",
        "answer",
        "cancel",
        "inspect",
        "max_running",
        "quota",
        "size",
        "watch",
    )

    def __init__(self, policy: Policy, *, exposed: bool) -> None:
        cap = _resolved(leases.request(policy.lease, policy.budget))
        limit = policy.max_runtime
        self.max_running = checked_cap(policy.max_running, "a policy's max_running")
        self.watch = _patterns(policy.watch, "watch")
        self.inspect = _patterns(policy.inspect, "inspect")
        self.answer = _patterns(policy.answer, "answer")
        self.cancel = _patterns(policy.cancel, "cancel")
        self.quota = quota.parse(policy.quota)
        self._agents = None if policy.agents is None else _patterns(policy.agents, "agents")
        self._budget = leases.parse_budget(cap.pop(BUDGET, ()))
        self._lease = None if policy.lease is None else cap
        self._max_runtime = None if limit is None else seconds(limit, "max_runtime")
        self._exposed = exposed
        # A pattern that is asked for may be compared with this many characters.
        self.size = leases.size(cap) + sum(map(len, self._agents or ()))

    def may_run(self, name: str, version: str) -> bool:
        return self._agents is None or any(
            globs.matches(pattern, name) or globs.matches(pattern, f"{name}@{version}")
            for pattern in self._agents
        )

    def may_watch(self, owner: str) -> bool:
        """To inspect is to watch and more."""
        return _names(self.watch, owner) or self.may_inspect(owner)

    def may_inspect(self, owner: str) -> bool:
        return _names(self.inspect, owner)

    def may_answer(self, owner: str) -> bool:
        return _names(self.answer, owner)

    def may_cancel(self, owner: str) -> bool:
        return _names(self.cancel, owner)

    @property
    def reaches_others(self) -> bool:
        return bool(self.watch or self.inspect or self.answer or self.cancel)

    def max_runtime(self, asked: float | None) -> float | None:
        cap = self._max_runtime
        return asked if cap is None else min(cap, asked or cap)

    def grant_steps(self, asked: Lease) -> Steps[Lease]:
        granted: Lease = {}
        for namespace, patterns in asked.items():
            if namespace != BUDGET and self._lease is not None:
                patterns = yield from leases.overlap_steps(patterns, self._lease.get(namespace, ()))
            elif self._exposed and namespace in (*targets.FILES, targets.NETWORK):
                continue
            elif namespace == "agent.delegate" and self._agents is not None:
                patterns = yield from _among(patterns, self._agents)
            if patterns:
                granted[namespace] = patterns
        return granted

    def ask_for(self, needs: Lease) -> Lease:
        """What a caller that cannot send a lease asks for. Only a policy can consent for it."""
        if self._lease is not None:
            return needs
        return {BUDGET: needs[BUDGET]} if self._budget and BUDGET in needs else {}

    def cap_budget(self, lease: Lease) -> Lease:
        if not self._budget:
            return lease
        budget = leases.parse_budget(lease.get(BUDGET, ()))
        capped = {name: min(cap, budget.get(name, cap)) for name, cap in self._budget.items()}
        return lease | {BUDGET: leases.amounts(budget | capped)}


def _names(patterns: tuple[str, ...], principal: str) -> bool:
    return any(pattern == "*" or globs.matches(pattern, principal) for pattern in patterns)


def flaw_of(pattern: str) -> str | None:
    """What pasting has done to a pattern of principals, so that it would match nobody."""
    if not pattern:
        return "is empty"
    if not pattern.isprintable():
        return "has an unprintable character"
    return None if pattern == pattern.strip() else "has a space at an end"


def _check_principals(pattern: str, field: str) -> None:
    if flaw := flaw_of(pattern):
        if field != "watch":  # Release 0.1.0 took any text there.
            raise InvalidRequest(f"the name {pattern!r:.80} in a policy's {field} {flaw}")
        _warn_of_name(pattern, field, flaw)
    elif ", " in pattern:  # A certificate's subject may really be so.
        _warn_of_name(pattern, field, "counts as one name; give several as items of a list")


@lru_cache(maxsize=256)
def _warn_of_name(pattern: str, field: str, flaw: str) -> None:
    logger.warning("the name %.80r in a policy's %s %s", pattern, field, flaw)


def _resolved(written: Lease) -> Lease:
    """A path is left out if one of the policy's own jobs could have led it elsewhere."""
    cap = targets.canonical_lease(written)
    planted = {
        (namespace, resolved): link
        for namespace in written.keys() & targets.FILES
        for pattern, resolved in zip(written[namespace], cap[namespace], strict=True)
        if (link := links.made_under(cap, targets.absolute(pattern.partition("*")[0])))
    }
    writable = [one for one in cap.get("fs.write", ()) if ("fs.write", one) not in planted]
    for (namespace, resolved), link in planted.items():
        if not globs.any_covers(writable, resolved, globs.Effort(math.inf)):
            cap[namespace] = [one for one in cap[namespace] if one != resolved]
            _warn_once(link)
    return cap


@lru_cache(maxsize=256)
def _warn_once(link: str) -> None:
    logger.warning(
        "a policy grants nothing through the link %s, which its own jobs could have made; "
        "if you made it, name the real path in the policy",
        link,
    )


def _among(asked: list[str], agents: Sequence[str]) -> Steps[list[str]]:
    """The part of `asked` within `agents`, where a bare name stands for all its versions."""

    def whole(pattern: str, effort: globs.Effort) -> bool:
        return globs.any_covers(agents, pattern.partition("@")[0], effort)

    return leases.overlap_steps(asked, agents, whole=whole)


def _patterns(patterns: str | Sequence[str], field: str) -> tuple[str, ...]:
    listed = tuple(patterns) if isinstance(patterns, list | tuple | set) else (patterns,)
    if not all(isinstance(pattern, str) for pattern in listed):
        raise InvalidRequest(f"a policy's {field} is a list of patterns, not {patterns!r}")
    return cast(tuple[str, ...], listed)
