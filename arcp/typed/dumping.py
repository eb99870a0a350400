"""A pydantic model as plain values, with or without what pydantic holds back."""

import inspect
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from arcp.errors import InvalidRequest
from arcp.typed import contents, kinds, respelling

Dump = Callable[..., Any]  # It takes a model, and `include` or `exclude`.


class Excerpt:
    """A part of a large model, which is written as it would be within that model."""

    def __init__(self, dumped_by: Callable[[Dump], Any], value: Any) -> None:
        self.dumped_by = dumped_by
        self.value = value  # An error's path leads into this.

    def model_dump(self) -> Any:
        return self.dumped_by(lambda model, **options: model.model_dump(**options))


@kinds.remembered
def _adapter(cls: Any) -> Any:
    return sys.modules["pydantic"].TypeAdapter(cls)


def dump(value: Any, fallback: Callable[[Any], Any], **options: Any) -> Any:
    """`fallback` is for what pydantic does not know, such as numpy's scalars."""
    try:
        return _dump(value, **options)
    except ValueError:
        method = getattr(value, "model_dump", None) or _adapter(type(value)).dump_python
        if "fallback" not in inspect.signature(method).parameters:  # As in an older pydantic.
            raise
        return _dump(value, fallback=fallback, **options)


def _dump(value: Any, **options: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True, **options)
    return _adapter(type(value)).dump_python(value, mode="json", by_alias=True, **options)


@kinds.remembered
def has_own_form(cls: type) -> bool:
    """Whether pydantic writes this dataclass of its own otherwise than msgspec would."""
    marks = ("serialization", "serialization_alias", "serialization_exclude", "computed_fields")
    return kinds.is_model(cls) and any(
        node["type"] == "bytes" or any(node.get(mark) for mark in marks)
        for node in respelling.nodes(_adapter(cls).core_schema)
    )


@kinds.remembered
def may_hold_back(cls: type) -> bool:
    return kinds.is_model(cls) and any(
        node["type"] in ("any", "is-instance")
        or node.keys() & {"serialization", "serialization_exclude"}
        or node.get("config", {}).get("extra_fields_behavior") == "allow"
        for node in respelling.nodes(_adapter(cls).core_schema)
    )


class Restorer(NamedTuple):
    """It puts the secrets back into a dump, and the excluded fields of the `declared` classes."""

    declared: frozenset[type]
    plain: Callable[[Any], Any]

    def restored(self, value: Any, dumped: Any, *, excluded: bool = True) -> Any:
        if (cls := type(value)) in contents.SCALARS:
            return dumped
        if contents.is_secret(value):  # A serializer of the model's own may have shown it.
            return self.plain(value) if dumped in (contents.MASK, str(value)) else dumped
        if getattr(cls, "__pydantic_root_model__", False):
            return self.restored(value.root, dumped)
        if isinstance(value, contents.ARRAYS) and isinstance(dumped, list):
            return list(map(self.restored, value, dumped)) if len(value) == len(dumped) else dumped
        if not isinstance(dumped, dict):
            return dumped
        if isinstance(value, Mapping):
            in_order = len(value) == len(dumped) and not value.keys() <= dumped.keys()
            pairs = zip(dumped, value.values(), strict=True) if in_order else value.items()
            return dumped | {
                key: self.restored(it, dumped[key]) for key, it in pairs if key in dumped
            }
        return self._record(value, dumped, excluded and cls in self.declared)

    def _record(self, value: Any, dumped: dict[str, Any], excluded: bool) -> Any:
        infos = kinds.field_infos(type(value))
        for name, item in held_by(value).items():
            key = getattr(infos.get(name), "serialization_alias", None) or name
            if key in dumped:
                dumped[key] = self.restored(item, dumped[key])
            elif excluded and getattr(infos.get(name), "exclude", False):
                with suppress(InvalidRequest):  # It may be excluded for having no JSON form.
                    dumped[key] = self.plain(item)
        return dumped


def held_by(value: Any) -> dict[str, Any]:
    if kinds.is_model(type(value)) and hasattr(value, "model_dump"):
        return {**vars(value), **(value.model_extra or {})}
    return contents.fields(value)
