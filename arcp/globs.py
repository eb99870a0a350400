"""Lease patterns (v1.0 §9.2): `*` stays inside a segment, `**` spans any number of them.

Each literal run takes its leftmost match and is never revisited, so the time is linear in the
target for a given pattern. No other character is special. Where a caller chooses both, their
product can still be large, so the steps are counted in an `Effort`.
"""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache

from arcp.errors import InvalidRequest

_Segment = tuple[str, ...]  # the literals between a segment's stars
_Run = tuple[_Segment, ...]  # the segments between two `**`

_MOST_STEPS = 50_000
_LONGEST_CACHED = 128  # So the cache holds at most about 10 MB.
_CHARACTERS_A_STEP = 256


class Effort:
    """The steps that one question may take. Passing them raises `InvalidRequest`."""

    __slots__ = ("_most", "spent")

    def __init__(self, most: float = _MOST_STEPS) -> None:
        self._most = most
        self.spent = 0

    def spend(self, steps: int) -> None:
        self.spent += steps
        if self.spent > self._most:
            raise InvalidRequest(
                f"matching the lease takes over the fixed limit of {self._most} steps; "
                "use fewer wildcards, or shorter patterns"
            )


def matches(pattern: str, target: str) -> bool:
    """For a pattern of the operator's, whose cost is not limited."""
    return any_matches((pattern,), target, Effort(math.inf))


def any_matches(patterns: Iterable[str], target: str, effort: Effort) -> bool:
    return _any_fits(patterns, target, effort, is_pattern=False)


def any_covers(outers: Iterable[str], inner: str, effort: Effort) -> bool:
    """Whether everything that `inner` matches provably matches one of `outers` (v1.0 §9.4)."""
    return _any_fits(outers, inner, effort, is_pattern=True)


def _any_fits(patterns: Iterable[str], text: str, effort: Effort, *, is_pattern: bool) -> bool:
    parts: Sequence[str | None] = ()
    for pattern in patterns:
        if pattern in (text, "**"):
            return True
        if not _may_fit(pattern, text, effort):
            continue
        if not parts:
            effort.spend(text.count("/") // 8)
            # Read as text, an inner `*` fits only inside a star, since literals have none.
            # An inner `**` becomes None, which only a `**` can pass over.
            parts = [None if is_pattern and part == "**" else part for part in text.split("/")]
        if _match(_compile(pattern, effort), parts, effort):
            return True
    return False


def _may_fit(pattern: str, text: str, effort: Effort) -> bool:
    """Nearly all patterns that do not fit have a literal that the text lacks."""
    effort.spent += 1
    head, star, rest = pattern.partition("*")
    if not star or not text.startswith(head.rstrip("/")):
        return False
    *inner, tail = rest.split("*")
    effort.spend(1 + len(inner) // 8)
    if not text.endswith(tail.lstrip("/")):
        return False
    for literal in inner:
        if sample := literal.strip("/")[-32:]:
            effort.spend(1 + len(text) // _CHARACTERS_A_STEP)
            if sample not in text:
                return False
    return True


def common(one: str, other: str, effort: Effort | None = None) -> list[str]:
    """Patterns within both. They miss nothing if one covers the other or is a `directory/**`."""
    effort = effort or Effort(math.inf)
    head, other_head = one.partition("*")[0].rstrip("/"), other.partition("*")[0].rstrip("/")
    if not (head.startswith(other_head) or other_head.startswith(head)):
        effort.spend(1)
        return []
    for outer, inner in ((one, other), (other, one)):
        if any_covers((outer,), inner, effort):
            return [inner]
    for tree, pattern in ((one, other), (other, one)):
        if tree.endswith("/**") and "*" not in (directory := tree[:-3]):
            return _below(pattern, directory.split("/"), effort)
    return []


def _below(pattern: str, directory: list[str], effort: Effort) -> list[str]:
    parts: list[str] = []
    for part in pattern.split("/"):
        if part != "**" or parts[-1:] != ["**"]:
            parts.append(part)
    effort.spend(1 + pattern.count("/") // 4)
    places = {0}  # how far into the pattern the directory can reach
    for name in directory:
        effort.spend(1 + len(places))
        spanning = {at for at in places if parts[at : at + 1] == ["**"]}
        trying = (places - spanning) | {at + 1 for at in spanning}
        places = spanning | {
            at + 1
            for at in trying
            if at < len(parts) and _segment_fits(parts[at].split("*"), name, effort)
        }
        if not places:
            break
    effort.spend(len(places) * (len(directory) + len(parts)) // 16)
    return ["/".join(directory + parts[at:]) for at in sorted(places)]


def may_match_below(pattern: str, directory: str, effort: Effort | None = None) -> bool:
    """Whether `pattern` can match some path inside `directory`."""
    effort = effort or Effort(math.inf)
    start = pattern.partition("*")[0]
    if not (start.startswith(directory) or directory.startswith(start.rstrip("/"))):
        return False
    head, *rest = _compile(pattern, effort)
    parts = directory.rstrip("/").split("/")
    return (bool(rest) or len(parts) < len(head)) and _run_fits(
        head[: len(parts)], parts, 0, effort
    )


def _compile(pattern: str, effort: Effort) -> tuple[_Run, ...]:
    effort.spend(1 + pattern.count("/"))
    return (_cached_runs if len(pattern) <= _LONGEST_CACHED else _runs)(pattern)


def _runs(pattern: str) -> tuple[_Run, ...]:
    runs: list[list[_Segment]] = [[]]
    for segment in pattern.split("/"):
        if segment == "**":
            runs.append([])
        else:
            runs[-1].append(tuple(segment.split("*")))
    return tuple(map(tuple, runs))


_cached_runs = lru_cache(maxsize=1024)(_runs)


def _match(runs: tuple[_Run, ...], parts: Sequence[str | None], effort: Effort) -> bool:
    head, tail = runs[0], runs[-1]
    if len(runs) == 1:
        return len(parts) == len(head) and _run_fits(head, parts, 0, effort)
    start, end = len(head), len(parts) - len(tail)
    if start > end or not (
        _run_fits(head, parts, 0, effort) and _run_fits(tail, parts, end, effort)
    ):
        return False
    for run in runs[1:-1]:
        while start + len(run) <= end and not _run_fits(run, parts, start, effort):
            start += 1
        start += len(run)
    return start <= end


def _run_fits(run: _Run, parts: Sequence[str | None], start: int, effort: Effort) -> bool:
    return all(_segment_fits(segment, parts[at], effort) for at, segment in enumerate(run, start))


def _segment_fits(literals: Sequence[str], text: str | None, effort: Effort) -> bool:
    effort.spend(len(literals))
    if text is None:
        return False
    if len(literals) == 1:
        return text == literals[0]
    start, end = len(literals[0]), len(text) - len(literals[-1])
    if start > end or not text.startswith(literals[0]) or not text.endswith(literals[-1]):
        return False
    if len(literals) > 2:
        effort.spend(len(text) * max(map(len, literals[1:-1])) // 4096)
    for literal in literals[1:-1]:
        start = text.find(literal, start, end)
        if start < 0:
            return False
        start += len(literal)
    return True
