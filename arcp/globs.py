"""Lease patterns (v1.0 §9.2): `*` stays inside a segment, `**` spans any number of them.

Each literal run takes its leftmost match and is never revisited, so the time is linear in the
target for a given pattern. No other character is special.
"""

from collections.abc import Sequence
from functools import lru_cache

_Segment = tuple[str, ...]  # the literals between a segment's stars
_Run = tuple[_Segment, ...]  # the segments between two `**`


def matches(pattern: str, target: str) -> bool:
    return _match(_compile(pattern), target.split("/"))


def covers(outer: str, inner: str) -> bool:
    """Whether everything that `inner` matches provably matches `outer` (v1.0 §9.4)."""
    # Read as text, inner's `*` fits only inside a star of outer, whose literals have none.
    # Inner's `**` becomes None, which only a `**` can pass over.
    return _match(_compile(outer), [None if part == "**" else part for part in inner.split("/")])


def common(one: str, other: str) -> list[str]:
    """Patterns within both. They miss nothing if one covers the other or is a `directory/**`."""
    for outer, inner in ((one, other), (other, one)):
        if covers(outer, inner):
            return [inner]
    for tree, pattern in ((one, other), (other, one)):
        if tree.endswith("/**") and "*" not in (directory := tree[:-3]):
            return _below(pattern, directory.split("/"))
    return []


def _below(pattern: str, directory: list[str]) -> list[str]:
    parts: list[str] = []
    for part in pattern.split("/"):
        if part != "**" or parts[-1:] != ["**"]:
            parts.append(part)
    places = {0}  # how far into the pattern the directory can reach
    for name in directory:
        spanning = {at for at in places if parts[at : at + 1] == ["**"]}
        trying = (places - spanning) | {at + 1 for at in spanning}
        places = spanning | {
            at + 1 for at in trying if at < len(parts) and matches(parts[at], name)
        }
    return ["/".join(directory + parts[at:]) for at in sorted(places)]


def may_match_below(pattern: str, directory: str) -> bool:
    """Whether `pattern` can match some path inside `directory`."""
    head, *rest = _compile(pattern)
    parts = directory.rstrip("/").split("/")
    return (bool(rest) or len(parts) < len(head)) and all(map(_segment_fits, head, parts))


@lru_cache(maxsize=4096)
def _compile(pattern: str) -> tuple[_Run, ...]:
    runs: list[list[_Segment]] = [[]]
    for segment in pattern.split("/"):
        if segment == "**":
            runs.append([])
        else:
            runs[-1].append(tuple(segment.split("*")))
    return tuple(map(tuple, runs))


def _match(runs: tuple[_Run, ...], parts: Sequence[str | None]) -> bool:
    head, tail = runs[0], runs[-1]
    if len(runs) == 1:
        return len(parts) == len(head) and _run_fits(head, parts, 0)
    start, end = len(head), len(parts) - len(tail)
    if start > end or not _run_fits(head, parts, 0) or not _run_fits(tail, parts, end):
        return False
    for run in runs[1:-1]:
        while start + len(run) <= end and not _run_fits(run, parts, start):
            start += 1
        start += len(run)
    return start <= end


def _run_fits(run: _Run, parts: Sequence[str | None], start: int) -> bool:
    return all(_segment_fits(segment, parts[start + i]) for i, segment in enumerate(run))


def _segment_fits(literals: _Segment, text: str | None) -> bool:
    if text is None:
        return False
    if len(literals) == 1:
        return text == literals[0]
    start, end = len(literals[0]), len(text) - len(literals[-1])
    if start > end or not text.startswith(literals[0]) or not text.endswith(literals[-1]):
        return False
    for literal in literals[1:-1]:
        start = text.find(literal, start, end)
        if start < 0:
            return False
        start += len(literal)
    return True
