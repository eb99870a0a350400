"""The vendor fields of requests, which count only where their feature was agreed (§6.2)."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from msgspec import structs

from arcp.wire import features
from arcp.wire import messages as m

_FIELDS: Mapping[type[m.Message], Mapping[str, tuple[str, ...]]] = {
    m.Resume: {features.POSITIONS: ("last_request_id",)},
    m.Close: {features.POSITIONS: ("final",)},
    m.Subscribe: {features.POSITIONS: ("after", "after_ts", "reattach", "submitter")},
    m.PutArtifact: {features.TEAMS: ("name",)},
    m.ListJobs: {features.TEAMS: ("previews",)},
    m.JobFilter: {
        features.DETAILS: ("job_id",),
        features.TEAMS: ("labels", "principal", "roots", "answerable"),
    },
    m.Submit: {
        features.TTL: ("ttl_sec",),
        features.PRIORITY: ("priority",),
        features.DURABLE_KEYS: ("minted", "resent"),
        features.DETAILS: ("parent_span_id", "sampled", "tracestate"),
        features.TEAMS: ("labels", "start_at", "delay_sec", "rerun_of", "keep_steps", "for_needs"),
    },
}


def drop_unagreed(message: m.Message | None, agreed: frozenset[str]) -> None:
    """Leave `message` as a runtime without those features would read it.

    A lease's `expires_in` is refused instead, since the lease would be wider without it.
    """
    if isinstance(message, m.ListJobs):
        drop_unagreed(message.filter, agreed)
    for name, default in _unagreed(agreed).get(type(message), ()):
        setattr(message, name, default)


@lru_cache(maxsize=64)
def _unagreed(agreed: frozenset[str]) -> dict[type, list[tuple[str, Any]]]:
    """For each kind of message, the fields to drop and their defaults."""
    found: dict[type, list[tuple[str, Any]]] = {}
    for kind, by_feature in _FIELDS.items():
        defaults = {field.name: field.default for field in structs.fields(kind)}
        for feature, names in by_feature.items():
            if feature not in agreed:
                found.setdefault(kind, []).extend((name, defaults[name]) for name in names)
    return found
