"""The JSON Schema of a type. Each library describes the parts that it reads."""

import enum
import importlib
import inspect
import itertools
import sys
import typing
from contextlib import suppress
from datetime import datetime, time
from functools import cache
from typing import Any, Literal

import msgspec
from msgspec import NODEFAULT

from arcp.errors import InvalidRequest
from arcp.typed import constraints, kinds, reading, records, routes, scalars, writing

Schema = dict[str, Any]

_DEFINED = "#/$defs/"


def schema(kind: Any, *, written: bool = False) -> Schema | None:
    """Of the JSON that is read as a `kind`, or else `written` for one. `None` if anything goes."""
    if kind is Any or kind is object:
        return None
    describer = _Describer(written)
    if (adapter := routes.pydantic_adapter(kind)) is not None:
        return describer.by_pydantic(kind, adapter, "PydanticInvalidForJsonSchema")
    reading.decoder(kind)
    found, definitions = describer.describe(kind), describer.definitions
    if found.keys() == {"$ref"}:
        # Lift the top definition out, so that a reader sees the fields without following a $ref.
        name = found["$ref"].removeprefix(_DEFINED)
        found = dict(definitions[name])
        if name not in _references(definitions):
            del definitions[name]
    return found | ({"$defs": definitions} if definitions else {})


def _references(schema: Any) -> set[str]:
    if isinstance(schema, dict | list):
        return set().union(
            *map(_references, schema.values() if isinstance(schema, dict) else schema)
        )
    return {schema.removeprefix(_DEFINED)} if str(schema).startswith(_DEFINED) else set()


def _renamed(schema: Any, names: dict[str, str]) -> Any:
    if isinstance(schema, dict):
        return {key: _renamed(inner, names) for key, inner in schema.items()}
    if isinstance(schema, list):
        return [_renamed(inner, names) for inner in schema]
    return names.get(schema, schema) if isinstance(schema, str) else schema


def _suits_msgspec(kind: Any) -> bool:
    """It lists only the single flags, takes two classes of one name for one, and gives most times
    no format.
    """
    if routes.msgspec_decoder(kind) is None:
        return False
    named: dict[str, Any] = {}
    for part in routes.parts(kind):
        cls = kinds.class_of(part.kind)
        if kinds.is_a(cls, enum.Flag) or cls in (datetime, time):
            return False
        if (fields := routes.fields_of(part.kind)) is not None or kinds.is_a(cls, enum.Enum):
            if named.setdefault(f"{cls.__module__}.{cls.__qualname__}", cls) is not cls:
                return False
            if any(records.is_private(cls, name) for name in fields or ()):
                return False
    return True


class _Describer:
    def __init__(self, written: bool) -> None:
        self.definitions: dict[str, Schema] = {}
        self._mode = "serialization" if written else "validation"
        self._written = written
        self._names: dict[object, str] = {}

    def describe(self, kind: Any) -> Schema:
        if _suits_msgspec(kind):
            with suppress(TypeError):  # An older msgspec cannot sort a `Literal` of mixed types.
                return self._adopt(msgspec.json.schema(kind, schema_hook=scalars.schema))
        bare, notes = kinds.peel(kind)
        # Outside a model, no serializer of pydantic's has a say in what is written.
        if not (self._written and notes) and (adapter := reading.pydantic_part(kind)) is not None:
            # The model may name a class that is defined after the agent.
            found = self.by_pydantic(bare, adapter, "PydanticUserError")
            return constraints.described(self._adopt(found), notes)
        if bare in (datetime, time):
            return constraints.described(_time_schema(bare, notes), notes)
        if kinds.is_alias(kind):
            return self._defined(kind, lambda: constraints.described(self.describe(bare), notes))
        if bare is not kind:
            return constraints.described(self.describe(bare), notes)
        if kinds.is_union(kind):
            return {"anyOf": [self.describe(member) for member in typing.get_args(kind)]}
        if (record := records.of(kind)) is not None:
            return self._defined(kind, lambda: self._record(record))
        if (cls := kinds.class_of(kind)) in routes.ARRAYS:
            return self._array(kind)
        if cls in routes.OBJECTS:
            item = self.describe(routes.key_and_item(kind)[1])
            return {"type": "object", "additionalProperties": item}
        if kinds.is_a(kind, enum.Flag):
            return {"type": "integer", "title": kind.__name__}
        return {"enum": _plain(list(typing.get_args(kind) if cls is Literal else kind))}

    def by_pydantic(self, kind: Any, adapter: Any, tolerated: str) -> Schema:
        try:
            return dict(adapter.json_schema(mode=self._mode, schema_generator=_generator()))
        except getattr(sys.modules["pydantic"], tolerated):
            return scalars.schema(kind)

    def _free_name(self, name: str) -> str:
        numbered = (f"{name}{number}" for number in itertools.count(2))
        return next(one for one in itertools.chain([name], numbered) if one not in self.definitions)

    def _defined(self, kind: Any, describe: typing.Callable[[], Schema]) -> Schema:
        if (name := self._names.get(key := kinds.identity(kind))) is None:
            name = self._names[key] = self._free_name(kinds.class_of(kind).__name__)
            self.definitions[name] = {}
            self.definitions[name] = describe()
        return {"$ref": _DEFINED + name}

    def _adopt(self, found: Schema) -> Schema:
        """Take over its definitions, under other names if any of theirs means something else."""
        theirs, names = found.pop("$defs", {}), {}
        if all(self.definitions.get(name, one) == one for name, one in theirs.items()):
            self.definitions |= theirs
            return found
        for name in theirs:
            names[name] = self._free_name(name)
            self.definitions[names[name]] = {}
        references = {_DEFINED + old: _DEFINED + new for old, new in names.items()}
        self.definitions |= {names[name]: _renamed(it, references) for name, it in theirs.items()}
        return dict(_renamed(found, references))

    def _array(self, kind: Any) -> Schema:
        if (fixed := routes.item_kinds(kind)) is None:
            found = {"type": "array", "items": self.describe((*typing.get_args(kind), Any)[0])}
            is_set = kinds.class_of(kind) in (set, frozenset)
            return found | ({"uniqueItems": True} if is_set else {})
        return _positional([self.describe(one) for one in fixed], len(fixed), is_closed=True)

    def _record(self, record: records.Record) -> Schema:
        cls, properties, required = record.cls, dict[str, Schema](), list[str]()
        if record.tag_field is not None:
            properties[record.tag_field] = {"enum": [record.tag]}
            required.append(record.tag_field)
        for field in record.fields:
            if self._written and records.is_private(cls, field.name):
                continue
            properties[field.key] = self.describe(field.kind)
            if field.required:
                required.append(field.key)
            elif field.factory in (list, set, dict):
                properties[field.key] |= {"default": _plain(field.factory())}
            elif field.default is not NODEFAULT:
                with suppress(InvalidRequest):
                    properties[field.key] |= {"default": _plain(field.default)}
        about = {"title": cls.__name__}
        if cls.__doc__ and not cls.__doc__.startswith(f"{cls.__name__}("):  # Python wrote that one.
            about["description"] = inspect.cleandoc(cls.__doc__)
        if record.is_array:
            return about | _positional(list(properties.values()), len(required), record.is_closed)
        closed = {"additionalProperties": False} if record.is_closed else {}
        return about | {"type": "object", "properties": properties, "required": required} | closed


@cache
def _generator() -> type:
    """Pydantic gives a `NaiveDatetime` the format of a time with a zone, which it then refuses."""
    base: Any = importlib.import_module("pydantic.json_schema").GenerateJsonSchema

    def datetime_schema(self: Any, core: Schema) -> Schema:
        found: Schema = base.datetime_schema(self, core)
        is_naive = core.get("tz_constraint") == "naive"
        return found | {"format": "date-time-local"} if is_naive else found

    def model_fields_schema(self: Any, core: Schema) -> Schema:
        """A field with only an `AliasPath` is read from a key that the schema does not list."""
        found: Schema = base.model_fields_schema(self, core)
        aliases = [field.get("validation_alias") for field in core["fields"].values()]
        if self.mode == "validation" and any(map(_is_only_nested, aliases)):
            found.setdefault("additionalProperties", True)
        return found

    methods = {"datetime_schema": datetime_schema, "model_fields_schema": model_fields_schema}
    return type("Generator", (base,), methods)


def _is_only_nested(alias: Any) -> bool:
    """Pydantic has an `AliasPath` as a list of steps, and `AliasChoices` as a list of those."""
    return isinstance(alias, list) and not any(
        isinstance(it, list) and len(it) == 1 for it in alias
    )


def _time_schema(kind: type, notes: tuple[Any, ...]) -> Schema:
    """Where a zone is optional, a moment is better with one and a time of day without."""
    asked = (note.tz for note in notes if isinstance(note, msgspec.Meta) and note.tz is not None)
    name = "date-time" if kind is datetime else "time"
    return {"type": "string", "format": name if next(asked, kind is datetime) else f"{name}-local"}


def _positional(items: list[Schema], fewest: int, is_closed: bool) -> Schema:
    found: Schema = {"type": "array", "minItems": fewest} | (
        {"prefixItems": items} if items else {}
    )
    return found | ({"maxItems": len(items)} if is_closed else {})


def _plain(value: Any) -> Any:
    return msgspec.json.decode(writing.encode(value, "it"))
