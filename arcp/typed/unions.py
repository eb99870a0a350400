"""Choosing among the members of a union that msgspec does not take."""

import enum
import itertools
import typing
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

import msgspec
from msgspec import Raw, ValidationError

from arcp.errors import InvalidRequest
from arcp.typed import kinds, problems, records, routes, scalars, writing
from arcp.typed.texts import Read, Text

_PLAIN = (dict, list, str, int, float)
_WRITTEN_AS_TEXT = (bytes, bytearray, date, time, timedelta, Decimal, UUID)


class Member(NamedTuple):
    kind: Any  # It has no wrappers.
    read: Read


class Union:
    def __init__(self, members: list[Member]) -> None:
        for one, other in itertools.permutations([member.kind for member in members], 2):
            if _is_mistaken_for(one, other):
                raise TypeError(
                    f"JSON cannot tell {kinds.name_of(one)} from {kinds.name_of(other)} in a "
                    "union; declare one of them"
                )
        self._members = members
        self._tags = {member.kind: _tag_field(member.kind) for member in members}
        if sum(map(bool, self._tags.values())) < 2:
            self._tags = {}

    def read(self, text: Text) -> Any:
        outcomes = text.outcomes = text.outcomes or {}
        if self not in outcomes:
            try:
                outcomes[self] = self._choose(text), None
            except ValidationError as error:
                outcomes[self] = None, str(error)
        value, problem = outcomes[self]
        if problem is not None:
            raise ValidationError(problem)
        return value

    def _choose(self, text: Text) -> Any:
        members, fitting, refusals = self._members, [], []
        if text.is_object and (mark := text.members().get(writing.CLASS_KEY)) is not None:
            name = msgspec.json.decode(mark.raw)
            if named := [one for one in members if _name(one.kind) == name]:
                members, text = named, text.without(writing.CLASS_KEY)
        for member in members:
            try:
                if (tag := self._tags.get(member.kind)) and tag not in text.members():
                    raise ValidationError(f"Object missing required field `{tag}`")
                fitting.append((member.kind, member.read(text)))
            except ValidationError as error:
                refusals.append((member.kind, str(error)))
        if not fitting:
            raise ValidationError(max(refusals, key=lambda one: _nearness(one[0], one[1], text))[1])
        return fitting[0][1] if len(fitting) == 1 else _closest(fitting, text)


def _name(kind: Any) -> str | None:
    return getattr(kinds.class_of(kind), "__qualname__", None)


def _tag_field(kind: Any) -> str | None:
    record = records.of(kind) if kinds.is_a(kind, msgspec.Struct) else None
    return None if record is None or record.is_array else record.tag_field


def _is_mistaken_for(one: Any, other: Any) -> bool:
    """Whether the usual values of `one` would be read as an `other` too."""
    classes = [kinds.class_of(kind) for kind in (one, other)]
    if all(cls in routes.OBJECTS for cls in classes):
        return bool(routes.key_and_item(one)[0] != routes.key_and_item(other)[0])
    if all(arrays := [routes.ARRAYS.get(cls) for cls in classes]):
        items = set(routes.item_kinds(one) or ())
        may_clash = not items or set(typing.get_args(other)) - {...} in (items, {Any}, set())
        return arrays[0] is not arrays[1] and not routes.item_kinds(other) and may_clash
    if other is not str or one is str or kinds.is_a(one, enum.Enum):
        return False
    if kinds.is_pydantic(one):
        return not kinds.is_model(one)
    return kinds.is_a(one, _WRITTEN_AS_TEXT) or scalars.builtin_of(one) is str


def _nearness(kind: Any, problem: str, text: Text) -> tuple[bool, bool, int, int]:
    """Which member the sender seems to have meant, by its sort, its tags and its keys."""
    depth, shared, has_its_tags = problems.depth_of(problem), 0, True
    of_its_sort = depth > 0 or not (", got `" in problem or problem.startswith("Input should be a"))
    if text.is_object and (keys := routes.keys_of(kind)) is not None:
        members = text.members()
        shared = len(keys.ever & members.keys())
        has_its_tags = all(
            any(members[key].raw == Raw(writing.encode(tag, "it")) for tag in tags)
            for key, tags in keys.literals.items()
            if key in members
        )
    return of_its_sort, has_its_tags, shared, depth


def _closest(fitting: list[tuple[Any, Any]], text: Text) -> Any:
    """The value that is written most nearly as the text is."""
    given = msgspec.json.decode(text.raw)
    ranked = [(_rank(kind, value, given), kind, value) for kind, value in fitting]
    best = min(rank for rank, _, _ in ranked)
    (kind, value), *rivals = [(kind, value) for rank, kind, value in ranked if rank == best]
    for other, rival in rivals:
        is_chosen_by_order = kinds.is_model(kind) and kinds.is_model(other)  # As in pydantic.
        if not (is_chosen_by_order or rival == value):
            raise ValidationError(
                f"It fits both {kinds.name_of(kind)} and {kinds.name_of(other)}; give each a "
                "`Literal` field that tells them apart"
            )
    return value


def _rank(kind: Any, value: Any, given: Any) -> tuple[float, int, bool]:
    """A class goes before a plain `dict` or `str` that fits as well."""
    with suppress(InvalidRequest):
        written = msgspec.json.decode(writing.encoder_for(kind)(value, "it"))
        return _lacks(written, given), _lacks(given, written), type(value) in _PLAIN
    return float("inf"), 0, False


def _lacks(one: Any, other: Any) -> int:
    """How much of `other` is missing from `one`."""
    if type(one) is not type(other):
        return 1
    if isinstance(one, dict):
        keys = other.keys() - {writing.CLASS_KEY}
        return sum(_lacks(one[key], other[key]) if key in one else 1 for key in keys)
    return sum(map(_lacks, one, other)) if isinstance(one, list) else 0
