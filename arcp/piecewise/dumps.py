"""A pydantic model's large fields apart from the rest, each to be dumped a slice at a time."""

import typing
from collections.abc import Callable
from functools import partial
from types import NoneType, UnionType
from typing import Any, NamedTuple

from arcp.typed.dumping import Dump, Excerpt


class Part(NamedTuple):
    """A value to write, with what the model that holds it has to say about that."""

    value: Any
    dress: Callable[[Any], Any] = lambda piece: piece  # It makes a slice ready for the encoder.
    opens: Callable[[Any], bool] = lambda member: True  # Whether a member can be written alone.
    path: str = ""


def split(model: Any, holes: dict[str, str]) -> tuple[Any, dict[str, Part]]:
    """The model with `holes` for those of its fields that can be written apart, and those."""
    if not _dumps_plainly(type(model)):
        return model, {}
    parts = {name: part for name in holes if (part := _part(model, name)) is not None}

    def dumped_by(dump: Dump) -> dict[str, Any]:
        rest, dumped = dump(model, exclude=set(parts)), {}
        for name, field in type(model).model_fields.items():
            key = field.serialization_alias or name
            if name in parts or key in rest:
                dumped[key] = holes[name] if name in parts else rest[key]
        return {**dumped, **rest}

    if not parts:
        return model, parts
    others = {name: value for name, value in vars(model).items() if name not in parts}
    return Excerpt(dumped_by, others), parts


def _dumps_plainly(cls: Any) -> bool:
    if getattr(cls.model_dump, "__module__", None) != "pydantic.main":
        return False
    hooks = cls.__pydantic_decorators__
    return not (
        hooks.field_serializers
        or hooks.model_serializers
        or cls.__pydantic_root_model__
        or cls.model_config.get("json_encoders")
        or cls.__get_pydantic_core_schema__.__module__ != "pydantic.main"
    )


def _part(model: Any, name: str) -> Part | None:
    field, value = type(model).model_fields.get(name), vars(model).get(name)
    if field is None or field.exclude or getattr(field, "exclude_if", None):
        return None
    if any(hasattr(one, "__get_pydantic_core_schema__") for one in field.metadata):
        return None
    kind = field.annotation
    if typing.get_origin(kind) in (typing.Union, UnionType):
        kind, *others = (one for one in typing.get_args(kind) if one is not NoneType)
        if others:
            return None
    if _is_model_of(kind, value):
        return Part(value)
    if type(value) not in (list, dict) or (typing.get_origin(kind) or kind) not in (
        type(value),
        Any,
    ):
        return None

    def dumped_by(piece: Any, dump: Dump) -> Any:
        return next(iter(dump(model.model_copy(update={name: piece}), include={name}).values()))

    member = (Any, *typing.get_args(kind))[-1]
    return Part(
        value,
        lambda piece: Excerpt(partial(dumped_by, piece), piece),
        lambda item: type(value) is list and _is_model_of(member, item),
    )


def _is_model_of(kind: Any, value: Any) -> bool:
    """Such a model is dumped alone as it is within another."""
    return type(value) is kind and hasattr(kind, "model_dump") and _dumps_plainly(kind)
