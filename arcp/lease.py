"""Leases and budgets (§9): what they allow, and when one lies within another."""

import os
import re
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from decimal import Context, Decimal, InvalidOperation
from typing import Any, TypeVar

from arcp import globs
from arcp.errors import InvalidRequest, LeaseSubsetViolation

T = TypeVar("T")

# Work that may take long. After each pattern it yields what that cost, in a glob's steps.
Steps = Generator[int, None, T]
Lease = dict[str, list[str]]
_Pattern = str | os.PathLike[str]
LeaseLike = Mapping[str, _Pattern | Sequence[_Pattern]]
Budget = dict[str, Decimal]
BudgetLike = str | Sequence[str] | Mapping[str, Decimal | float | str]

BUDGET = "cost.budget"
NAMESPACES = (
    "fs.read",
    "fs.write",
    "net.fetch",
    "tool.call",
    "agent.delegate",
    "model.use",
    BUDGET,
)
MAX_PATTERN_LENGTH = 4096
MAX_PATTERNS = 1000
_MAX_OVERLAP = 256 * 1024  # characters
_FEW_PATTERNS = 64
_STEPS_A_CHECK = 5000
_STEPS_A_PATTERN = 45

# Wide enough that no sum of accepted amounts is ever rounded.
EXACT = Context(prec=1000)

_AMOUNT = re.compile(r"([A-Za-z][A-Za-z0-9_.-]{0,31}):([0-9]{1,40}(?:\.[0-9]{1,400})?)")


def check(lease: LeaseLike) -> Lease:
    """A checked copy of `lease`; raises `InvalidRequest` naming what is wrong."""
    if not isinstance(lease, Mapping):
        raise InvalidRequest('a lease maps namespaces to patterns, as {"fs.read": ["/data/**"]}')
    checked: Lease = {}
    for namespace, patterns in lease.items():
        if namespace not in NAMESPACES and not str(namespace).startswith("x-"):
            raise InvalidRequest(
                f"unknown lease namespace {repr(namespace)[:80]}; use one of "
                f"{', '.join(NAMESPACES)}, or a vendor one that starts with x-vendor."
            )
        if len(str(namespace)) > MAX_PATTERN_LENGTH:
            raise InvalidRequest(f"a lease's namespace has over {MAX_PATTERN_LENGTH} characters")
        listed = list(patterns) if isinstance(patterns, list | tuple | set) else [patterns]
        if len(listed) > MAX_PATTERNS:
            raise InvalidRequest(f"lease {namespace} has over {MAX_PATTERNS} patterns")
        checked[namespace] = [_check_pattern(namespace, pattern) for pattern in listed]
    if BUDGET in checked and not parse_budget(checked[BUDGET]):
        raise InvalidRequest("cost.budget is empty; give an amount like USD:5.00, or leave it out")
    return checked


def _check_pattern(namespace: str, pattern: object) -> str:
    if isinstance(pattern, os.PathLike):
        pattern = os.fspath(pattern)
    if isinstance(pattern, str) and 0 < len(pattern) <= MAX_PATTERN_LENGTH and "\0" not in pattern:
        return pattern
    raise InvalidRequest(
        f"lease {namespace}: a pattern is text of 1 to {MAX_PATTERN_LENGTH} characters, "
        f"not {repr(pattern)[:80]}"
    )


def request(lease: LeaseLike | None, budget: BudgetLike | None) -> Lease:
    """The lease that a caller asks for with `lease=` and `budget=`."""
    asked = check(lease) if lease else {}
    if budget is not None:
        if BUDGET in asked:
            raise InvalidRequest("give the budget once: as budget= or in the lease's cost.budget")
        parse_budget(entries := amounts(budget))
        asked |= check({BUDGET: entries})
    return asked


def allows(lease: Lease, namespace: str, target: str) -> bool:
    """Raises `InvalidRequest` if that takes too many steps to tell."""
    patterns = lease.get(namespace, ())
    effort = globs.Effort(_STEPS_A_CHECK + _STEPS_A_PATTERN * len(patterns))
    return namespace != BUDGET and globs.any_matches(patterns, target, effort)


def has_many_patterns(lease: Lease) -> bool:
    return len(lease) + sum(map(len, lease.values())) > _FEW_PATTERNS


def may_be_slow(lease: Lease) -> bool:
    """Whether a check can be long. What lies between two `**` is tried at each segment."""
    return has_many_patterns(lease) or any(
        pattern.count("**") > 1 for patterns in lease.values() for pattern in patterns
    )


def subset_steps(child: Lease, parent: Lease) -> Steps[None]:
    """Raise unless each of the child's patterns is within one of the parent's. Budgets apart."""
    for namespace, patterns in child.items():
        outers = parent.get(namespace, ())
        for pattern in patterns if namespace != BUDGET else ():
            effort = globs.Effort()
            if pattern not in outers and not globs.any_covers(outers, pattern, effort):
                raise LeaseSubsetViolation(
                    f"the parent's lease does not cover {namespace} {pattern!r}",
                    details={"namespace": namespace, "pattern": pattern},
                )
            yield effort.spent + len(outers) // 16


def overlap_steps(
    asked: Iterable[str],
    allowed: Sequence[str],
    *,
    whole: Callable[[str, globs.Effort], bool] | None = None,
) -> Steps[list[str]]:
    """Patterns provably within both lists. One for which `whole` is true is kept as it is."""
    kept: dict[str, None] = {}
    for pattern in asked:
        effort = globs.Effort()
        if (
            pattern in allowed
            or (whole is not None and whole(pattern, effort))
            or globs.any_covers(allowed, pattern, effort)
        ):
            kept[pattern] = None
        else:
            for limit in allowed:
                kept.update(dict.fromkeys(globs.common(pattern, limit, effort)))
        if len(kept) > MAX_PATTERNS or sum(map(len, kept)) > _MAX_OVERLAP:
            raise InvalidRequest(
                "the lease meets the policy in too many places; ask for fewer patterns"
            )
        yield effort.spent + (len(kept) + len(allowed)) // 16
    return list(kept)


def size(lease: Lease) -> int:
    """The characters of its patterns."""
    return sum(sum(map(len, patterns)) for patterns in lease.values())


def finish(steps: Steps[T]) -> T:
    while True:
        try:
            next(steps)
        except StopIteration as end:
            value: T = end.value
            return value


def currency(name: str) -> str:
    """Three letters are an ISO 4217 code in any case; other units are taken as written."""
    name = name.strip()  # No budget or quota can name a unit with spaces around it.
    return name.upper() if len(name) == 3 else name


def amounts(budget: BudgetLike) -> list[str]:
    """`budget` as the wire's amount strings."""
    if isinstance(budget, Mapping):
        return [f"{name}:{cost(value):f}" for name, value in budget.items()]
    return list(map(str, budget)) if isinstance(budget, list | tuple | set) else [str(budget)]


def parse_budget(entries: Iterable[str]) -> Budget:
    """Amounts by currency (§9.6). Entries of one currency add up."""
    budget: Budget = {}
    for entry in entries:
        found = _AMOUNT.fullmatch(entry)
        if found is None:
            raise InvalidRequest(f"a budget is CURRENCY:AMOUNT, like USD:5.00, not {entry[:80]!r}")
        name = currency(found[1])
        budget[name] = EXACT.add(budget.get(name, Decimal(0)), Decimal(found[2]))
    return budget


def cost(amount: Any) -> Decimal:
    """`amount` as an exact decimal; a float counts as it prints, so 0.1 is one tenth."""
    try:
        exact = Decimal(str(amount))
    except InvalidOperation:
        raise InvalidRequest(f"a cost must be a number, not {repr(amount)[:80]}") from None
    if not exact.is_finite() or exact < 0:
        raise InvalidRequest(f"a cost must be finite and not negative: {amount}")
    if exact.adjusted() >= 40 or int(exact.as_tuple().exponent) < -400:
        raise InvalidRequest(f"a cost of {amount} is out of range")
    return exact.copy_abs()
