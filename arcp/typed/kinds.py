"""An annotation without its wrappers, and a cache that tells annotations apart."""

import sys
import typing
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from types import UnionType
from typing import Annotated, Any, TypeVar

T = TypeVar("T")

_REMEMBERED = 1024
_MARKERS = ("Final", "Required", "NotRequired", "ReadOnly")


@dataclass(frozen=True)
class Retyped:
    """The type of a record whose fields are read as other types than they declare."""

    kind: Any
    change: Callable[[Any], Any]


def remembered(find: Callable[[Any], T]) -> Callable[[Any], T]:
    """As `lru_cache`. But some annotations have no hash, and `A | B` equals `B | A`."""
    by_identity: dict[int, tuple[Any, T]] = {}
    by_spelling = lru_cache(_REMEMBERED)(lambda kind, _: find(kind))

    def recall(kind: Any) -> T:
        if (known := by_identity.get(id(kind))) is not None:
            return known[1]
        found: T = by_spelling(kind, repr(kind)) if _is_hashable(kind) else find(kind)
        if len(by_identity) >= _REMEMBERED:
            by_identity.clear()
        by_identity[id(kind)] = kind, found
        return found

    return recall


def identity(kind: Any) -> object:
    """It is the same wherever a recursive type meets itself again."""
    return (kind, repr(kind)) if _is_hashable(kind) else (class_of(kind), repr(kind))


def _is_hashable(kind: Any) -> bool:
    try:
        hash(kind)
    except TypeError:
        return False
    return True


def class_of(kind: Any) -> Any:
    return class_of(kind.kind) if type(kind) is Retyped else typing.get_origin(kind) or kind


def is_a(kind: Any, base: Any) -> bool:
    return isinstance(cls := class_of(kind), type) and issubclass(cls, base)


def is_union(kind: Any) -> bool:
    return typing.get_origin(kind) in (typing.Union, UnionType)


def peel(kind: Any) -> tuple[Any, tuple[Any, ...]]:
    """The type itself, and all that `Annotated` says about it."""
    notes: tuple[Any, ...] = ()
    while True:
        origin, arguments = class_of(kind), typing.get_args(kind)
        if origin is Annotated and arguments:
            kind, notes = arguments[0], (*arguments[1:], *notes)
        elif not isinstance(origin, type) and getattr(origin, "__name__", "") in _MARKERS:
            kind = arguments[0] if arguments else Any
        elif isinstance(kind, typing.NewType):
            kind = kind.__supertype__
        elif is_alias(kind):
            kind = bind(_value_of(origin), dict(zip(origin.__type_params__, arguments)))  # noqa: B905
        elif isinstance(kind, TypeVar):
            kind = kind.__bound__ or Any
        else:
            return type(None) if kind is None else kind, notes


def marks_of(kind: Any) -> list[str]:
    """The names of the wrappers around a field's type, such as `NotRequired`."""
    name = getattr(typing.get_origin(kind), "__name__", "")
    return [name, *marks_of(typing.get_args(kind)[0])] if name in (*_MARKERS, "Annotated") else []


def is_alias(kind: Any) -> bool:
    return type(class_of(kind)).__name__ == "TypeAliasType"


def evaluated(written: Any, outer: dict[str, Any], inner: dict[str, Any]) -> Any:
    """One annotation with its quoted names resolved. `typing` does that only for a class."""
    holder = type("Holder", (), {"__annotations__": {"it": written}})
    return typing.get_type_hints(holder, outer, inner, include_extras=True)["it"]


@remembered
def _value_of(alias: Any) -> Any:
    scope = getattr(sys.modules.get(alias.__module__), "__dict__", {})
    return evaluated(alias.__value__, dict(scope), {alias.__name__: alias})


def bind(kind: Any, variables: dict[Any, Any]) -> Any:
    """`kind` with types for its type variables."""
    if isinstance(kind, TypeVar):
        return variables.get(kind, kind)
    free = getattr(kind, "__parameters__", ()) if typing.get_origin(kind) else ()
    return kind[tuple(variables.get(one, one) for one in free)] if variables and free else kind


def members(kind: Any) -> list[Any]:
    """Those of a union and of the unions within it. Any other type is its own."""
    bare, notes = peel(kind)
    if notes or not is_union(bare):
        return [kind]
    return [one for member in typing.get_args(bare) for one in members(member)]


def name_of(kind: Any) -> str:
    return kind.__name__ if isinstance(kind, type) else repr(kind)


def is_model(kind: Any) -> bool:
    """Whether it is a pydantic model, or a pydantic dataclass."""
    return hasattr(kind, "__pydantic_validator__")


def is_pydantic(kind: Any) -> bool:
    """Types such as `SecretStr` and `HttpUrl` count too."""
    return is_model(kind) or hasattr(class_of(kind), "__get_pydantic_core_schema__")


def is_field_info(note: Any) -> bool:
    fields = sys.modules.get("pydantic.fields")
    return fields is not None and isinstance(note, fields.FieldInfo)


def field_infos(cls: Any) -> dict[str, Any]:
    """Those of a pydantic model or dataclass, by name."""
    return getattr(cls, "model_fields", None) or getattr(cls, "__pydantic_fields__", {})
