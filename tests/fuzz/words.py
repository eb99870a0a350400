"""Targets for what is written as text. Each takes bytes, and raises if a rule is broken."""

import re
from contextlib import suppress
from decimal import Decimal

import httpx

from arcp import globs
from arcp import lease as leases
from arcp.errors import ARCPError
from arcp.runtime.rules import rates, targets
from arcp.runtime.service import directory

# The reference for globs backtracks, so it is asked only about patterns with few stars.
_MOST_STARS = 6


def _lines(data, count):
    lines = data.decode(errors="replace").split("\n", count - 1)
    return lines + [""] * (count - len(lines))


def _matches_by_regex(pattern, target):
    segments = (
        "(?:/[^/]*)*" if part == "**" else "/" + "[^/]*".join(map(re.escape, part.split("*")))
        for part in pattern.split("/")
    )
    return re.fullmatch("".join(segments), "/" + target) is not None


def check_globs(data):
    """Two patterns and a target, a line each."""
    one, other, target = _lines(data, 3)
    with suppress(ARCPError):
        in_one, in_other = globs.matches(one, target), globs.matches(other, target)
        if one.count("*") <= _MOST_STARS and len(target) < 40:
            assert in_one == _matches_by_regex(one, target)
        if in_other and globs.any_covers([one], other, globs.Effort()):
            assert in_one
        if any(globs.matches(shared, target) for shared in globs.common(one, other)):
            assert in_one and in_other
        folder, slash, _ = target.rpartition("/")
        if in_one and slash and not folder.endswith("/"):
            assert globs.may_match_below(one, folder)


def check_targets(data):
    """A pattern and a target, a line each, both as paths and as URLs. Nothing is opened."""
    pattern, target = _lines(data, 2)
    for namespace in ("fs.read", targets.NETWORK):
        with suppress(ARCPError):
            targets.canonical_lease(leases.check({namespace: [pattern]}))
        targets.shown(namespace, target)
    with suppress(ARCPError):
        assert ".." not in targets.canonical("fs.read", target).split("/")
    try:
        checked = targets.canonical(targets.NETWORK, target)
        # The lease is checked against this form, so it must name the host that httpx would ask.
        checked_host = httpx.URL(checked).raw_host
    except (ARCPError, httpx.InvalidURL, ValueError):
        return
    assert targets.canonical(targets.NETWORK, checked) == checked
    with suppress(httpx.InvalidURL, ValueError):
        asked = httpx.URL(target)
        if asked.raw_host and asked.scheme in ("http", "https"):
            assert asked.raw_host.rstrip(b".").lower() == checked_host.lower()


def check_budgets(data):
    """Amounts, a line each. The first is also read as a cost, and as a rate."""
    entries = data.decode(errors="replace").split("\n")
    with suppress(ARCPError):
        cost = leases.cost(entries[0])
        assert leases.parse_budget(leases.amounts({"USD": cost})) == {"USD": cost}
    with suppress(ARCPError):
        rate = rates.parse(entries[0], "agent")
        assert rate.count > 0 and 0 < rate.period < float("inf")
    try:
        budget = leases.parse_budget(entries)
    except ARCPError:
        return
    assert all(isinstance(left, Decimal) and left >= 0 for left in budget.values())
    assert leases.parse_budget(leases.amounts(budget)) == budget


def check_cursors(data):
    """What is accepted goes to the store, and PostgreSQL takes no NUL in text."""
    with suppress(ARCPError):
        created_at, job_id = directory._place(data.decode(errors="replace"))
        assert abs(created_at) < float("inf")
        assert "\0" not in job_id
