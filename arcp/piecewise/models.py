"""A large text as pydantic would validate it whole: the same value, or the same ten errors.

Each large list or dict is validated in pieces. What holds it is then validated with `null` in its
place, by a copy of its core schema that gives the finished value there.
"""

from collections.abc import Collection, Iterator
from functools import partial
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw
from pydantic_core import (
    PydanticCustomError,
    PydanticKnownError,
    SchemaValidator,
    ValidationError,
    core_schema,
)

from arcp.piecewise.heap import Hold, growing_dict
from arcp.piecewise.outline import Large, Outline
from arcp.piecewise.pacing import Work
from arcp.typed import respelling
from arcp.typed.problems import SHOWN, Problem, Problems, first_errors

Schema = dict[str, Any]

_ANY: Schema = {"type": "any"}
_FOUND_EARLIER = "arcp_found_earlier"
_SEQUENCES = {"list", "tuple", "set", "frozenset"}
_PLAIN = {"none", "bool", "int", "float", "str", "bytes", "literal", "enum", "date", "datetime"}

_members = msgspec.json.Decoder(dict[str, Raw]).decode
_items = msgspec.json.Decoder(list[Raw]).decode


class _Outcome(NamedTuple):
    value: Any
    problems: list[Problem]


class _StandIn(NamedTuple):
    """Validating `text` by `schema` comes to the same as validating the large value."""

    schema: Schema
    text: bytes | memoryview


class _Validator(NamedTuple):
    compiled: SchemaValidator
    schema: Schema
    config: Any


class ModelReader:
    """Without `keep`, a value is only checked, and is built only where a validator needs it."""

    def __init__(self, outline: Outline, hold: Hold) -> None:
        self._outline = outline
        self._hold = hold
        self._definitions: dict[str, Schema] = {}
        self._problems: list[list[Problem]] = []
        self._respells = False

    def read(self, node: Large, schema: Schema, keep: bool) -> Work[Any]:
        self._respells = respelling.is_needed(schema)
        if schema["type"] == "definitions":
            self._definitions = {one["ref"]: one for one in schema["definitions"]}
            schema = schema["schema"]
        stand_in = yield self._stand_in(node, schema, None, keep)
        value, problems = self._validate(self._validator(stand_in.schema, None), stand_in.text)
        if problems:
            raise Problems(problems)
        return value

    def _stand_in(self, node: Large, schema: Schema, config: Any, keep: bool) -> Work[_StandIn]:
        kind = schema["type"]
        if kind == "definition-ref":
            schema = self._definitions[schema["schema_ref"]]
            return (yield from self._stand_in(node, schema, config, keep))
        if kind in ("default", "nullable", "function-after"):
            keep = keep or kind == "function-after"
            inner = yield self._stand_in(node, schema["schema"], config, keep)
            # A nullable would take the `null` that stands in for the value.
            outer = inner.schema if kind == "nullable" else _with(schema, schema=inner.schema)
            return _StandIn(outer, inner.text)
        if kind in ("any", "list" if node.is_array else "dict"):
            collect = self._list if node.is_array else self._dict
            return self._settled((yield from collect(node, schema, config, keep)))
        if kind == "model" and not schema.get("custom_init"):
            if schema.get("root_model"):
                return self._settled((yield from self._root_model(node, schema, keep)))
            if not node.is_array and (keys := _keys_of(schema["schema"])) is not None:
                return self._settled((yield from self._model(node, schema, keys, keep)))
        if (reading := self._reading(node, schema, config, keep)) is not None:
            if (outcome := (yield from reading)) is not None:
                return self._settled(outcome)
        elif _refuses(schema, node):
            return _StandIn(schema, b"[]" if node.is_array else b"{}")
        return _StandIn(schema, self._outline.text(node))

    def _reading(
        self, node: Large, schema: Schema, config: Any, keep: bool
    ) -> Work[_Outcome | None] | None:
        """For the other kinds that can go in pieces. Its outcome is `None` if this value cannot."""
        kind = schema["type"]
        if kind == "union" and "custom_error_type" not in schema:
            return self._union(node, schema, config, keep)
        if node.is_array:
            return self._collection(node, schema, config, keep) if _is_uniform(schema) else None
        if kind == "tagged-union":
            return self._tagged(node, schema, config, keep)
        if kind in ("typed-dict", "dataclass"):
            return self._record(node, schema, keep)
        return None

    def _union(self, node: Large, schema: Schema, config: Any, keep: bool) -> Work[_Outcome | None]:
        if self._respells and not node.is_array:
            return None  # Which member's spelling counts depends on all the keys.
        fitting, problems = list[Any](), list[Problem]()
        for choice in schema["choices"]:
            choice, label = choice if isinstance(choice, tuple) else (choice, None)
            inner = yield self._stand_in(node, choice, config, keep)
            value, found = self._validate(self._validator(inner.schema, config), inner.text)
            if found:
                label = label or self._validator(choice, None).compiled.title
                problems += [(text, (label, *at)) for text, at in found]
            elif not keep or schema.get("mode") == "left_to_right":
                return _Outcome(value, [])
            elif fitting:
                return None  # Only pydantic knows which of the two fits better.
            else:
                fitting.append(value)
        return _Outcome(fitting[0], []) if fitting else _Outcome(None, problems)

    def _tagged(
        self, node: Large, schema: Schema, config: Any, keep: bool
    ) -> Work[_Outcome | None]:
        if (keys := _tag_keys(schema)) is None:
            return None
        members = yield from self._members_of(node, keys, "ignore")
        if any(isinstance(member, Large) for member in members.values()):
            return None
        text, choices = msgspec.json.encode(members), schema["choices"]
        naming = {tag: _then(partial(_constant, tag), _ANY) for tag in choices}
        tag, problems = self._validate(self._validator(_with(schema, choices=naming), config), text)
        if problems:
            return _Outcome(None, problems)
        inner = yield self._stand_in(node, choices[tag], config, keep)
        chosen = self._settled(self._validate(self._validator(inner.schema, config), inner.text))
        whole = _with(schema, choices=naming | {tag: chosen.schema})
        return self._validate(self._validator(whole, config), text)

    def _collection(self, node: Large, schema: Schema, config: Any, keep: bool) -> Work[_Outcome]:
        item, kind = schema.get("items_schema", _ANY), schema["type"]
        if kind == "tuple":
            as_list = {"type": "list", "items_schema": item[0]}
            items, problems = yield from self._list(node, as_list, config, keep)
            return _Outcome(None if problems else tuple(items), problems)
        members, problems, count = set[Any](), list[Problem](), 0
        of_run = self._validator({"type": "set", "items_schema": item}, config)
        for part in self._outline.parts(node):
            text = b"[%b]" % bytes(self._outline.text(part)) if isinstance(part, Large) else part
            piece, found = self._validate(of_run, text)
            problems += [(problem, (count + at[0], *at[1:])) for problem, at in found]
            if len(problems) >= SHOWN:
                break
            count += len(_items(text))
            if keep and piece:
                members |= piece
                self._hold.add(piece)
            yield
        return _Outcome(members if kind == "set" else frozenset(members), problems)

    def _list(self, node: Large, schema: Schema, config: Any, keep: bool) -> Work[_Outcome]:
        item, longest = schema.get("items_schema", _ANY), schema.get("max_length")
        shown = 1 if schema.get("fail_fast") else SHOWN
        of_run = self._validator({"type": "list", "items_schema": item}, config)
        items, problems, count = list[Any](), list[Problem](), 0
        for part in self._outline.parts(node):
            piece, found, length = None, list[Problem](), 1
            if len(problems) < shown and isinstance(part, Large):
                inner = yield self._stand_in(part, item, config, keep)
                alone = self._validator({"type": "list", "items_schema": inner.schema}, config)
                piece, found = self._validate(alone, b"[%b]" % inner.text)
            elif not isinstance(part, Large):
                if len(problems) < shown:
                    piece, found = self._validate(of_run, part)
                length = len(_items(part) if piece is None else piece)
            problems += [(text, (count + at[0], *at[1:])) for text, at in found]
            count += length
            if keep and piece:
                items += piece
                self._hold.add(piece)
            yield
        if shown == 1 and problems:
            return _Outcome(None, [one for one in problems if one[1][0] == problems[0][1][0]])
        if problems and (longest is None or count <= longest):
            return _Outcome(None, problems)
        return _Outcome(items, _check_length(schema, "List", count))

    def _dict(self, node: Large, schema: Schema, config: Any, keep: bool) -> Work[_Outcome]:
        keep = keep or "min_length" in schema or "max_length" in schema
        value = schema.get("values_schema", _ANY)
        plain = {"type": "dict", "keys_schema": schema.get("keys_schema", _ANY)}
        of_run = self._validator(_with(plain, values_schema=value), config)
        members, problems = growing_dict(), list[Problem]()
        for part in self._outline.parts(node):
            if isinstance(part, Large):
                inner = yield self._stand_in(part, value, config, keep)
                alone = self._validator(_with(plain, values_schema=inner.schema), config)
                piece, found = self._validate(alone, part.alone(inner.text))
            else:
                piece, found = self._validate(of_run, part)
            problems += found
            if len(problems) >= SHOWN:
                break
            if keep and piece:
                members.update(piece)
                self._hold.add(piece)
            yield
        return _Outcome(members, problems or _check_length(schema, "Dictionary", len(members)))

    def _model(
        self, node: Large, model: Schema, keys: dict[str, str], keep: bool
    ) -> Work[_Outcome]:
        schema, config = model["schema"], model.get("config") or {}
        fields = dict(schema["fields"])
        extra = schema.get("extra_behavior") or config.get("extra_fields_behavior") or "ignore"
        keep = keep or "post_init" in model or any(_looks_at_others(fields))
        text = yield from self._fill(node, fields, keys, extra, config, keep)
        whole = _then(partial(_instance, model), _with(schema, fields=fields))
        return self._validate(self._validator(whole, config), text)

    def _record(self, node: Large, record: Schema, keep: bool) -> Work[_Outcome | None]:
        """A TypedDict or a dataclass."""
        schema, config = record.get("schema", record), record.get("config") or {}
        if schema["type"] not in ("typed-dict", "dataclass-args"):
            return None
        if "__pydantic_validator__" in vars(record.get("cls", object)):
            return None  # Pydantic would use that validator, and not the copy of the schema.
        listed = isinstance(given := schema["fields"], list)
        fields = {one["name"]: one for one in given} if listed else dict(given)
        if (keys := _keys_of_fields(fields)) is None:
            return None
        extra = schema.get("extra_behavior") or config.get("extra_fields_behavior") or "ignore"
        keep = keep or bool(record.get("post_init")) or any(_looks_at_others(fields))
        text = yield from self._fill(node, fields, keys, extra, config, keep)
        whole = _with(schema, fields=list(fields.values()) if listed else fields)
        if listed:
            whole = _with(record, schema=whole)
        return self._validate(self._validator(whole, config), text)

    def _members_of(self, node: Large, keys: Collection[str], extra: str) -> Work[dict[str, Any]]:
        members: dict[str, Any] = {}
        for part in self._outline.parts(node):
            found: dict[str, Any] = {part.key: part} if isinstance(part, Large) else _members(part)
            if extra == "ignore" or (extra == "forbid" and len(members) > len(keys) + SHOWN):
                found = {key: found[key] for key in keys if key in found}
            members.update(found)
            yield
        return members

    def _fill(
        self,
        node: Large,
        fields: dict[str, Schema],
        keys: dict[str, str],
        extra: str,
        config: Any,
        keep: bool,
    ) -> Work[bytes]:
        """Give the large ones among `fields` their stand-ins, and return the text for them all."""
        members = yield from self._members_of(node, keys, extra)
        for key, part in list(members.items()):
            if not isinstance(part, Large):
                continue
            name = keys.get(key, "")
            # With two keys for one field, only pydantic knows which of them counts.
            if sum(keys[other] == name for other in keys if other in members) == 1:
                inner = yield self._stand_in(part, fields[name]["schema"], config, keep)
                fields[name] = _with(fields[name], schema=inner.schema)
                members[key] = Raw(inner.text)
            else:
                members[key] = Raw(self._outline.text(part) if name or extra == "allow" else b"0")
        return msgspec.json.encode(members)

    def _root_model(self, node: Large, model: Schema, keep: bool) -> Work[_Outcome]:
        config = model.get("config")
        inner = yield self._stand_in(node, model["schema"], config, keep or "post_init" in model)
        whole = _then(lambda root: _instance(model, ({"root": root}, None, {"root"})), inner.schema)
        return self._validate(self._validator(whole, config), inner.text)

    def _settled(self, outcome: _Outcome) -> _StandIn:
        """The schema holds the value in a list that it empties, since a validator may linger."""
        box, number = [outcome.value], len(self._problems)
        self._problems.append(outcome.problems)
        failed = bool(outcome.problems)

        def give(_: object) -> Any:
            if failed:
                raise PydanticCustomError(_FOUND_EARLIER, "{number}", {"number": number})
            return box.pop()

        return _StandIn(dict(core_schema.no_info_plain_validator_function(give)), b"null")

    def _validator(self, schema: Any, config: Any) -> _Validator:
        if self._definitions:
            definitions: list[Any] = list(self._definitions.values())
            schema = core_schema.definitions_schema(schema, definitions)
        return _Validator(SchemaValidator(schema, config), schema, config)

    def _validate(self, validator: _Validator, text: bytes | memoryview) -> _Outcome:
        if self._respells:
            text = respelling.respelled(bytes(text), validator.schema, validator.config)
        try:
            return _Outcome(validator.compiled.validate_json(bytes(text)), [])
        except ValidationError as error:
            problems: list[Problem] = []
            for one in first_errors(error):
                if one["type"] == _FOUND_EARLIER:
                    earlier = self._problems[int(one["msg"])]
                    problems += [(text, (*one["loc"], *at)) for text, at in earlier]
                else:
                    problems.append((one["msg"], one["loc"]))
            return _Outcome(None, problems[:SHOWN])


def _with(original: Schema, /, **changes: Any) -> Schema:
    return {key: value for key, value in original.items() if key != "ref"} | changes


def _then(function: Any, schema: Any) -> Any:
    return core_schema.no_info_after_validator_function(function, schema)


def _constant(value: Any, _: object) -> Any:
    return value


def _refuses(schema: Schema, node: Large) -> bool:
    """Whether it refuses an array or an object of this sort, whatever is in it."""
    if not node.is_array:
        return schema["type"] in _PLAIN | _SEQUENCES
    if schema["type"] == "tagged-union":
        return _tag_keys(schema) is not None
    holds_fields = schema.get("schema", _ANY)["type"] in ("model-fields", "dataclass-args")
    return holds_fields or schema["type"] in _PLAIN | {"dict", "typed-dict"}


def _tag_keys(union: Schema) -> list[str] | None:
    """The keys that may hold the tag, or `None` if finding it takes the whole input."""
    if isinstance(paths := union["discriminator"], str):
        return [paths]
    if callable(paths) or not all(isinstance(path, list) for path in paths):
        return None
    return [path[0] for path in paths]


def _is_uniform(schema: Schema) -> bool:
    """Whether it is a set or a tuple of any length, whose items have one type."""
    if schema.keys() & {"min_length", "max_length", "fail_fast"}:
        return False
    if schema["type"] == "tuple":
        return schema.get("variadic_item_index") == 0 and len(schema["items_schema"]) == 1
    return schema["type"] in ("set", "frozenset")


def _keys_of(schema: Schema) -> dict[str, str] | None:
    """The field that each key may fill, or `None` if the model needs to see its input whole."""
    return _keys_of_fields(schema["fields"]) if schema["type"] == "model-fields" else None


def _keys_of_fields(fields: dict[str, Schema]) -> dict[str, str] | None:
    keys: dict[str, str] = {}
    for name, field in fields.items():
        alias = field.get("validation_alias", name)
        if not isinstance(alias, str) or alias in keys or name in keys:
            return None
        keys[name] = keys[alias] = name
    for name, field in fields.items():
        if keys.setdefault(field.get("serialization_alias") or name, name) != name:
            return None
    return keys


def _looks_at_others(schema: Any) -> Iterator[bool]:
    """Whether some validator or default is shown the fields before its own."""
    if isinstance(schema, dict):
        yield schema.get("type") == "with-info" or bool(schema.get("default_factory_takes_data"))
        for inner in schema.values():
            yield from _looks_at_others(inner)


def _instance(model: Schema, state: tuple[dict[str, Any], Any, set[str]]) -> Any:
    made = model["cls"].__new__(model["cls"])
    object.__setattr__(made, "__dict__", state[0])
    object.__setattr__(made, "__pydantic_fields_set__", state[2])
    if not model.get("root_model"):
        object.__setattr__(made, "__pydantic_extra__", state[1])
        object.__setattr__(made, "__pydantic_private__", None)
    if "post_init" in model:
        getattr(made, model["post_init"])(None)
    return made


def _check_length(schema: Schema, name: str, length: int) -> list[Problem]:
    facts = {"field_type": name, "actual_length": length}
    if length > (longest := schema.get("max_length", length)):
        return [(PydanticKnownError("too_long", facts | {"max_length": longest}).message(), ())]
    if length < (shortest := schema.get("min_length", 0)):
        return [(PydanticKnownError("too_short", facts | {"min_length": shortest}).message(), ())]
    return []
