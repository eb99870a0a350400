"""Validating by pydantic, with what pydantic itself leaves out."""

import sys
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec

from arcp.typed import constraints, kinds, problems, respelling, routes


def validator(adapter: Any) -> Callable[[Any], Any]:
    """It raises `Problems`."""
    invalid = sys.modules["pydantic"].ValidationError
    if not getattr(adapter, "pydantic_complete", True):
        adapter.rebuild(raise_errors=False)
    schema = adapter.core_schema
    respells = respelling.is_needed(schema)

    def validate(data: Any) -> Any:
        text = respelling.respelled(bytes(data), schema) if respells else bytes(data)
        try:
            return adapter.validate_json(text)
        except invalid as error:
            shown = [(one["msg"], one["loc"]) for one in problems.first_errors(error)]
            count = error.error_count()
        raise problems.Problems(shown, count)

    return validate


def check_metas(kind: Any, value: Any) -> None:
    """Pydantic overlooks `msgspec.Meta`, so what it has validated is checked against each."""
    bare, notes = kinds.peel(kind)
    constraints.check(value, constraints.of_msgspec(notes))
    if not routes.has_meta(bare):
        return
    if kinds.is_union(bare):
        _check_union(bare, value)
        return
    for step, inner, item in _inside(bare, value):
        try:
            check_metas(inner, item)
        except msgspec.ValidationError as error:
            raise problems.misfit(error, step) from None


def _check_union(kind: Any, value: Any) -> None:
    refusal = None
    for member in kinds.members(kind):
        if _could_be(kinds.peel(member)[0], value):
            try:
                check_metas(member, value)
            except msgspec.ValidationError as error:
                refusal = refusal or error
            else:
                return
    if refusal is not None:
        raise refusal


def _could_be(kind: Any, value: Any) -> bool:
    if kinds.is_union(kind):
        return any(_could_be(kinds.peel(one)[0], value) for one in typing.get_args(kind))
    if (cls := kinds.class_of(kind)) is typing.Literal:
        return value in typing.get_args(kind)
    if hasattr(cls, "__required_keys__"):
        return isinstance(value, dict) and cls.__required_keys__ <= value.keys()
    return cls is Any or not isinstance(cls, type) or isinstance(value, cls)


def _inside(kind: Any, value: Any) -> Iterator[tuple[str, Any, Any]]:
    if (fields := routes.fields_of(kind)) is not None:
        for name, inner in fields.items():
            item = value.get(name) if isinstance(value, dict) else getattr(value, name, None)
            yield f".{name}", inner, item
    elif kinds.class_of(kind) in routes.OBJECTS and isinstance(value, Mapping):
        key_kind, item_kind = routes.key_and_item(kind)
        for key, item in value.items():
            yield "[...]", key_kind, key
            yield "[...]", item_kind, item
    elif kinds.class_of(kind) in routes.ARRAYS and isinstance(value, typing.Collection):
        each = routes.item_kinds(kind) or typing.get_args(kind)[:1] * len(value)
        for index, pair in enumerate(zip(each, value, strict=False)):
            yield f"[{index}]", *pair
