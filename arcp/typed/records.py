"""The fields of a dataclass, an attrs class, a Struct, a TypedDict or a named tuple."""

import dataclasses
import sys
import typing
from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any, NamedTuple

from msgspec import NODEFAULT, Struct, structs

from arcp.typed import kinds


class Field(NamedTuple):
    name: str
    key: str
    kind: Any
    required: bool
    default: Any = NODEFAULT
    factory: Callable[[], Any] | None = None
    alias: str | None = None  # A pydantic `Field` names this key, which is read too.


class Record(NamedTuple):
    cls: Any
    fields: list[Field]
    is_array: bool = False
    is_closed: bool = False  # It refuses a key that it does not know.
    tag_field: str | None = None
    tag: Any = None

    def build(self, values: dict[str, Any]) -> Any:
        """As msgspec does it, without a dataclass's `__init__` or an attrs converter."""
        cls = self.cls
        for field in self.fields:
            if field.name not in values and field.factory is not None:
                values[field.name] = field.factory()
            elif field.name not in values and field.default is not NODEFAULT:
                values[field.name] = field.default
        if issubclass(cls, dict):
            return values
        if issubclass(cls, Struct | tuple):
            return cls(**values)
        made = cls.__new__(cls)
        if hasattr(cls, "__attrs_pre_init__"):
            made.__attrs_pre_init__()
        for field in self.fields:
            object.__setattr__(made, field.name, values[field.name])
        if is_attrs(cls):
            sys.modules["attr"].validate(made)
        if hook := getattr(made, "__attrs_post_init__" if is_attrs(cls) else "__post_init__", None):
            hook()
        return made


def is_attrs(cls: Any) -> bool:
    return hasattr(cls, "__attrs_attrs__")


def is_private(cls: Any, name: str) -> bool:
    """msgspec does not write such a field."""
    return name.startswith("_") and is_attrs(cls)


@kinds.remembered
def of(kind: Any) -> Record | None:
    """Raises `NameError` if a field's annotation cannot be resolved."""
    if isinstance(kind, kinds.Retyped) and (record := of(kind.kind)) is not None:
        fields = [field._replace(kind=kind.change(field.kind)) for field in record.fields]
        return record._replace(fields=fields)
    if not isinstance(cls := kinds.class_of(kind), type):
        return None
    if issubclass(cls, Struct):
        config = cls.__struct_config__
        options = config.array_like, config.forbid_unknown_fields, config.tag_field, config.tag
        return Record(cls, _typed(kind, _of_struct), *options)
    if dataclasses.is_dataclass(cls):
        return Record(cls, _typed(kind, _of_dataclass))
    if is_attrs(cls):
        return Record(cls, _typed(kind, _of_attrs))
    if hasattr(cls, "__required_keys__"):
        return Record(cls, _typed(kind, _of_typed_dict))
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return Record(cls, _typed(kind, _of_named_tuple), is_array=True, is_closed=True)
    return None


def hints(cls: Any) -> dict[str, Any]:
    try:
        return typing.get_type_hints(cls, include_extras=True)
    except NameError:  # A class that is defined in a function may name itself.
        scope = {**vars(cls), cls.__name__: cls}
        return typing.get_type_hints(cls, localns=scope, include_extras=True)


def _field(name: str, default: Any = NODEFAULT, factory: Any = NODEFAULT) -> Field:
    required = default is NODEFAULT and factory is NODEFAULT
    return Field(name, name, Any, required, default, None if factory is NODEFAULT else factory)


def _of_struct(cls: Any) -> Iterator[Field]:
    for one in structs.fields(cls):
        yield _field(one.name, one.default, one.default_factory)._replace(key=one.encode_name)


def _of_dataclass(cls: Any) -> Iterator[Field]:
    for one in dataclasses.fields(cls):
        given = one.default, one.default_factory
        yield _field(one.name, *(NODEFAULT if it is dataclasses.MISSING else it for it in given))


def _of_attrs(cls: Any) -> Iterator[Field]:
    attr = sys.modules["attr"]
    for one in cls.__attrs_attrs__:
        if not isinstance(one.default, attr.Factory):
            yield _field(one.name, NODEFAULT if one.default is attr.NOTHING else one.default)
        elif one.default.takes_self:  # The value has to be given, as there is no `self` yet.
            yield _field(one.name)
        else:
            yield _field(one.name, factory=one.default.factory)


def _of_typed_dict(cls: Any) -> Iterator[Field]:
    for name, kind in hints(cls).items():
        # The class misses these marks where annotations are postponed.
        marks = kinds.marks_of(kind)
        required = "Required" in marks or name in cls.__required_keys__
        yield Field(name, name, Any, required and "NotRequired" not in marks)


def _of_named_tuple(cls: Any) -> Iterator[Field]:
    return (_field(name, cls._field_defaults.get(name, NODEFAULT)) for name in cls._fields)


def _typed(kind: Any, list_fields: Callable[[Any], Iterator[Field]]) -> list[Field]:
    cls, variables = kinds.class_of(kind), dict(_variables(kind))
    declared, fields = hints(cls), []
    for field in list_fields(cls):
        owners = (one for one in cls.__mro__ if field.name in getattr(one, "__annotations__", ()))
        *_, owner = cls, *(one for one in owners if one in variables)
        annotation = kinds.bind(declared.get(field.name, Any), variables.get(owner, {}))
        fields.append(_with_field_info(field._replace(kind=annotation)))
    return fields


def _variables(kind: Any) -> Iterator[tuple[Any, dict[Any, Any]]]:
    """A generic class and each of its bases, with the types that its variables stand for."""
    cls = kinds.class_of(kind)
    own = dict(zip(getattr(cls, "__parameters__", ()), typing.get_args(kind), strict=False))
    if own:
        yield cls, own
    for base in vars(cls).get("__orig_bases__", cls.__bases__):
        if kinds.is_a(base, object) and kinds.class_of(base) not in (
            typing.Generic,
            typing.Protocol,
        ):
            yield from _variables(kinds.bind(base, own))


def _with_field_info(field: Field) -> Field:
    """A pydantic `Field` may be the default, or stand in the annotation."""
    if kinds.is_field_info(field.default):
        kind = Annotated[field.kind, field.default]  # type: ignore[name-defined]
        field = field._replace(kind=kind, required=True, default=NODEFAULT)
    for info in filter(kinds.is_field_info, kinds.peel(field.kind)[1]):
        if isinstance(info.validation_alias, str):
            field = field._replace(alias=info.validation_alias)
        if field.required and not info.is_required():
            factory = partial(info.get_default, call_default_factory=True)
            default = NODEFAULT if info.default_factory else info.default
            field = field._replace(required=False, default=default, factory=factory)
    return field
