"""JSON as a type that neither msgspec nor pydantic reads alone.

Containers, records and unions are taken apart here. Each part goes to the library that knows it.
"""

import dataclasses
import enum
import sys
import typing
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from types import NoneType
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Raw, ValidationError

from arcp.errors import ARCPError
from arcp.typed import constraints, kinds, models, problems, records, routes, unions, writing
from arcp.typed.problems import misfit
from arcp.typed.records import Record
from arcp.typed.texts import Read, Text

Decode = Callable[[bytes | memoryview | Raw], Any]

_CLASS_KEY = writing.CLASS_KEY.encode()
_NULL = Raw(b"null")

_whole = msgspec.json.Decoder(Raw).decode


@kinds.remembered
def decoder(kind: Any) -> Decode:
    """Raises `TypeError` or `NameError` if JSON cannot be read as a `kind`."""
    adapter = routes.pydantic_adapter(kind)
    return part_decoder(kind) if adapter is None else models.validator(adapter)


@kinds.remembered
def part_decoder(kind: Any) -> Decode:
    """For a part of a larger value. It stops at the first error, which has msgspec's form."""
    if (decode := routes.msgspec_decoder(kind)) is not None:
        return decode
    read = _Builder().reader(kind)
    return lambda data: read(Text(_whole(data)))


@kinds.remembered
def pydantic_part(kind: Any) -> Any:
    """The adapter for a part that only pydantic can read, apart from `msgspec.Meta`."""
    bare, notes = kinds.peel(kind)
    if kinds.is_pydantic(bare) and not notes:
        return sys.modules["pydantic"].TypeAdapter(bare)
    if constraints.need_pydantic(notes) and routes.suits_pydantic(bare):
        is_plain = all(part.in_model or not _is_record(part.kind) for part in routes.parts(bare))
        others = constraints.flattened(notes)
        return routes.adapter(Annotated[bare, *others]) if is_plain else None
    return None


def _is_record(kind: Any) -> bool:
    return not kinds.is_pydantic(kind) and records.of(kind) is not None


class _Builder:
    def __init__(self) -> None:
        self._made: dict[object, Read] = {}

    def reader(self, kind: Any) -> Read:
        if (key := kinds.identity(kind)) not in self._made:
            self._made[key] = lambda text: self._made[key](text)  # A recursive type gets this.
            self._made[key] = self._build(kind)
        return self._made[key]

    def _build(self, kind: Any) -> Read:
        if (decode := routes.msgspec_decoder(kind)) is not None:
            return lambda text: decode(text.raw)
        if (adapter := pydantic_part(kind)) is not None:
            return partial(_by_pydantic, kind, models.validator(adapter))
        bare, notes = kinds.peel(kind)
        if notes:
            return self._constrained(bare, notes)
        if bare is not kind:
            return self.reader(bare)
        if kinds.is_union(kind):
            return self._union(kind)
        if (record := records.of(kind)) is not None:
            return self._record(record)
        if (cls := kinds.class_of(kind)) in routes.ARRAYS:
            return self._array(kind)
        if cls in routes.OBJECTS:
            return self._object(kind)
        if cls is Literal or kinds.is_a(kind, enum.Enum):
            choices = {writing.encode(one, "it"): one for one in typing.get_args(kind) or kind}
            if choices:  # An enum with no members is only the base of others.
                return partial(_choice, choices)
        msgspec.json.Decoder(kind)  # Its error says more.
        raise TypeError(f"{kinds.name_of(kind)} cannot be read from JSON")

    def _constrained(self, kind: Any, notes: tuple[Any, ...]) -> Read:
        read, bounds = self.reader(kind), constraints.bounds(notes)
        if routes.msgspec_decoder(kind) and not kinds.is_union(kind):
            msgspec.json.Decoder(Annotated[kind, *notes])  # It refuses a `Meta` that cannot apply.
        if not constraints.need_pydantic(notes):
            return partial(_bounded, read, bounds)

        def inner(value: Any) -> Any:
            return read(Text(Raw(writing.encode_whole(value, "it"))))

        # What is read here is strict already, and a union finds its own member.
        applied = [
            note
            for note in constraints.flattened(notes)
            if type(note).__name__ not in ("Strict", "Discriminator")
        ]
        pydantic = sys.modules["pydantic"]
        adapter = pydantic.TypeAdapter(Annotated[Any, pydantic.PlainValidator(inner), *applied])
        read_by_pydantic = partial(_by_pydantic, Any, models.validator(adapter))
        return partial(_bounded, read_by_pydantic, constraints.of_msgspec(notes))

    def _union(self, kind: Any) -> Read:
        members = [unions.Member(kinds.peel(it)[0], self.reader(it)) for it in kinds.members(kind)]
        if len(others := [member for member in members if member.kind is not NoneType]) > 1:
            return unions.Union(members).read
        return lambda text: None if text.raw == _NULL else others[0].read(text)

    def _array(self, kind: Any) -> Read:
        if (fixed := routes.item_kinds(kind)) is not None:
            return partial(_tuple, [self.reader(one) for one in fixed])
        makes = routes.ARRAYS[kinds.class_of(kind)]
        read = self.reader((*typing.get_args(kind), Any)[0])
        return lambda text: _checked(makes, _each(read, text.items()))

    def _object(self, kind: Any) -> Read:
        key, item = routes.key_and_item(kind)
        makes: Any = routes.OBJECTS[kinds.class_of(kind)]
        if makes is defaultdict:
            empty = kinds.class_of(kinds.peel(item)[0])
            makes = partial(defaultdict, empty if empty in (list, dict, set, int, float) else None)
        read_key: Any = None if key in (str, Any) else partial(_key, self.reader(key))
        read_key = _truth if key is bool else read_key
        return partial(_mapping, makes, read_key, self.reader(item))

    def _record(self, record: Record) -> Read:
        if any(isinstance(one, dataclasses.InitVar) for one in records.hints(record.cls).values()):
            raise TypeError(
                f"{record.cls.__name__} has an InitVar, which its JSON could not hold; "
                "make that a field"
            )
        readers = [(field, self.reader(field.kind)) for field in record.fields]
        if record.is_array:
            return partial(_positional, record, readers)
        by_alias = {field.alias: (field, read) for field, read in readers if field.alias}
        return partial(_keyed, record, by_alias | {pair[0].key: pair for pair in readers})


def _at(step: str, read: Read, text: Text) -> Any:
    try:
        return read(text)
    except ValidationError as error:
        raise misfit(error, step) from error.__cause__


def _each(read: Read, items: list[Text]) -> list[Any]:
    values: list[Any] = []
    try:
        for item in items:
            values.append(read(item))
    except ValidationError as error:
        raise misfit(error, f"[{len(values)}]") from error.__cause__
    return values


def _checked(make: Callable[..., Any], *arguments: Any) -> Any:
    """It runs users' code, whose errors get their place in the value as they pass up."""
    try:
        return make(*arguments)
    except (ARCPError, RecursionError, ValidationError):
        raise
    except problems.Problems as error:
        text, place = error.most_telling()
        text = text.removeprefix("Value error, ") if problems.depth_of(text) else text
        raise misfit(text, problems.path_of(place)) from None
    except TypeError as error:
        raise misfit(error) from error
    except Exception as error:
        raise misfit(problems.describe(error)) from error


def _by_pydantic(kind: Any, validate: Decode, text: Text) -> Any:
    if _CLASS_KEY in (data := bytes(text.raw)) and text.is_object and kinds.is_model(kind):
        data = bytes(text.without(writing.CLASS_KEY).raw)  # The class may be in a union elsewhere.
    value = _checked(validate, data)
    if routes.has_meta(kind):
        _checked(models.check_metas, kind, value)
    return value


def _bounded(read: Read, bounds: list[constraints.Bound], text: Text) -> Any:
    _checked(constraints.check, value := read(text), bounds)
    return value


def _choice(choices: dict[bytes, Any], text: Text) -> Any:
    value = msgspec.json.decode(text.raw)
    if (spelled := msgspec.json.encode(value)) not in choices:
        raise misfit(f"Invalid enum value {value!r}")
    return choices[spelled]


def _tuple(readers: list[Read], text: Text) -> tuple[Any, ...]:
    if len(items := text.items()) != len(readers):
        raise misfit(f"Expected `array` of length {len(readers)}")
    return tuple(_at(f"[{index}]", read, items[index]) for index, read in enumerate(readers))


def _key(read: Read, key: str) -> Any:
    """JSON has a number in quotes where it is a key."""
    try:
        return read(Text(Raw(msgspec.json.encode(key))))
    except ValidationError as error:
        problem = str(error)
    try:
        if ", got `str`" in problem and isinstance(msgspec.json.decode(key), int | float):
            return read(Text(Raw(key.strip())))
    except ValidationError as error:
        problem = str(error)
    except msgspec.DecodeError:
        pass
    raise ValidationError(f"{problem} - at `key` in `$`")


def _truth(key: str) -> bool:
    if key not in ("1", "true", "0", "false"):
        raise ValidationError("Expected `bool`, got `str` - at `key` in `$`")
    return key in ("1", "true")


def _mapping(makes: Any, read_key: Callable[[str], Any] | None, read: Read, text: Text) -> Any:
    members = text.members().items()
    return makes(
        {read_key(key) if read_key else key: _at("[...]", read, it) for key, it in members}
    )


def _require_tag(record: Record, text: Text, step: str) -> None:
    if (tag := msgspec.json.decode(text.raw)) != record.tag:
        raise misfit(f"Invalid value {tag!r}", step)


def _keyed(record: Record, readers: dict[str, tuple[records.Field, Read]], text: Text) -> Any:
    members, values = text.members(), {}
    if record.tag_field in members:
        _require_tag(record, members[record.tag_field], f".{record.tag_field}")
    for key, member in members.items():
        if key in readers:
            field, read = readers[key]
            values[field.name] = _at(f".{key}", read, member)
        elif record.is_closed and key not in (record.tag_field, writing.CLASS_KEY):
            raise misfit(f"Object contains unknown field `{key}`")
    for field in record.fields:
        if field.required and field.name not in values:
            raise misfit(f"Object missing required field `{field.key}`")
    return _checked(record.build, values)


def _positional(record: Record, readers: list[tuple[records.Field, Read]], text: Text) -> Any:
    items, first = text.items(), int(record.tag_field is not None)
    if len(items) < (fewest := first + sum(field.required for field in record.fields)):
        raise misfit(f"Expected `array` of at least length {fewest}, got {len(items)}")
    if record.is_closed and len(items) > (most := first + len(readers)):
        raise misfit(f"Expected `array` of at most length {most}")
    if first:
        _require_tag(record, items[0], "[0]")
    pairs = enumerate(zip(readers, items[first:], strict=False), first)
    values = {field.name: _at(f"[{at}]", read, item) for at, ((field, read), item) in pairs}
    return _checked(record.build, values)
