"""Reads and checks the body of a model call."""

import dataclasses
import gc
from typing import Any

import msgspec

from arcp.errors import InvalidRequest
from arcp.runtime.models import contents, identities, prompts, reach
from arcp.runtime.models.endpoints import CHAT, EMBEDDINGS, MESSAGES, RESPONSES, Endpoint
from arcp.runtime.models.shapes import Object, object_of

_LONGEST_MODEL = 256
_DEEPEST = 128
_MOST_VALUES = 1_000_000
_BLOCK = 65_536
_MOST_FIELDS = 256
_MOST_CHOICES = 128
_MOST_TOKENS = 2**31 - 1
_OUTPUT_LIMITS = {
    CHAT: ("max_tokens", "max_completion_tokens", "n_predict"),
    RESPONSES: ("max_output_tokens",),
    EMBEDDINGS: (),
    MESSAGES: ("max_tokens",),
}
_TYPE_NAMES = {
    dict: "an object",
    list: "a list",
    str: "text",
    bool: "true or false",
    int: "a number",
    float: "a number",
    type(None): "null",
}


@dataclasses.dataclass(eq=False)
class ModelRequest:
    """`fields` is the body as the client sent it, and `body` is what goes upstream."""

    endpoint: Endpoint
    model: str
    stream: bool
    hosted_tools: list[str]
    choices: int
    max_tokens: int | None  # It holds for each choice.
    hides_usage: bool  # The gateway asked for a stream's usage, and the client did not.
    body: bytes = dataclasses.field(repr=False)
    fields: Object = dataclasses.field(repr=False)
    prompt: prompts.Survey = dataclasses.field(repr=False)

    def identity(self) -> tuple[str, str]:
        """A digest of the whole request, and one of only its conversation."""
        return (
            identities.exact(self.endpoint, self.fields),
            identities.loose(self.endpoint, self.stream, self.fields),
        )

    def content(self) -> list[Object]:
        return contents.prompt(self.fields)


def read(endpoint: Endpoint, body: bytes) -> ModelRequest:
    """Raises `InvalidRequest`, or `PermissionDenied` for what goes round the lease or budget."""
    fields = _decode(body)
    model = _model(fields)
    reach.refuse_detours(model, fields)
    stream = bool(_typed(fields, "stream", bool)) and endpoint is not EMBEDDINGS
    _typed(fields, "background", bool)
    for name in ("messages", "tools", "plugins"):
        _typed(fields, name, list)
    for name in ("service_tier", "speed"):
        _typed(fields, name, str)
    _typed(fields, "extra_body", dict)
    _whole(fields, "best_of", 1, _MOST_CHOICES)
    options = object_of(_typed(fields, "stream_options", dict))
    sent, hides_usage = fields, False
    if stream and endpoint is CHAT:
        hides_usage = not _typed(options, "include_usage", bool)
        others = {name: one for name, one in options.items() if name.casefold() != "include_usage"}
        sent = fields | {"stream_options": others | {"include_usage": True}}
    # Written again, it has each key once, so the provider reads what was checked here.
    written = msgspec.json.encode(sent)
    prompt = prompts.survey(fields, len(written))
    hosted_tools = reach.hosted_tools(model, fields, prompt.tools)
    prompt.open_ended |= bool(hosted_tools)
    return ModelRequest(
        endpoint=endpoint,
        model=model,
        stream=stream,
        hosted_tools=hosted_tools,
        choices=_whole(fields, "n", 1, _MOST_CHOICES) or 1,
        max_tokens=_max_tokens(endpoint, fields),
        hides_usage=hides_usage,
        body=written,
        fields=fields,
        prompt=prompt,
    )


def _decode(body: bytes) -> Object:
    # Each mark is a value or a token of text, so a request with more fits no model.
    if len(body) > _MOST_VALUES and _has_more_marks(body, _MOST_VALUES):
        raise InvalidRequest(
            f"the request has over {_MOST_VALUES:,} commas and brackets; send less in one call"
        )
    too_deep = f"the request is nested over {_DEEPEST} levels deep; flatten it"
    try:
        fields = msgspec.json.decode(body)
    except RecursionError:
        raise InvalidRequest(too_deep) from None
    except (msgspec.DecodeError, ValueError) as error:
        problem = error if body.strip() else "it is empty"
        raise InvalidRequest(f"the request's body is not JSON: {problem}") from None
    if type(fields) is not dict:
        raise InvalidRequest(
            f"the request's body must be a JSON object, not {_TYPE_NAMES[type(fields)]}"
        )
    if len(fields) > _MOST_FIELDS:
        raise InvalidRequest(f"the request has over {_MOST_FIELDS} fields, which no API takes")
    level: list[Any] = [fields]
    for _ in range(_DEEPEST + 1):
        # This lists the members of all lists and objects of a level with no loop in Python.
        if not (level := gc.get_referents(*level)):
            return fields
    raise InvalidRequest(too_deep)


def _has_more_marks(body: bytes, limit: int) -> bool:
    count = 0
    for start in range(0, len(body), _BLOCK):
        block = body[start : start + _BLOCK]
        # Finding is many times faster than counting, and base64 has no marks.
        count += sum(block.count(mark) for mark in b",[{" if mark in block)
        if count > limit:
            return True
    return False


def _model(fields: Object) -> str:
    model = _typed(fields, "model", str)
    if not model:
        raise InvalidRequest('the request names no model; give it a field "model"')
    if len(model) > _LONGEST_MODEL:
        raise InvalidRequest(
            f"a model's name has at most {_LONGEST_MODEL} characters, and this has {len(model):,}"
        )
    if not model.isprintable() or model != model.strip():
        raise InvalidRequest(
            f"the model's name {model!r} has a control character, or a space at one end; remove it"
        )
    # A proxy may put the name in a URL, where these would lead to another model.
    if ".." in model or any(mark in model for mark in "?#%\\"):
        raise InvalidRequest(f"the model's name {model!r} cannot have .., ?, #, % or a backslash")
    return str(model)


def _max_tokens(endpoint: Endpoint, fields: Object) -> int | None:
    given = (_whole(fields, name, 0, _MOST_TOKENS) for name in _OUTPUT_LIMITS[endpoint])
    limits = [limit for limit in given if limit is not None]
    if 0 in limits and endpoint is not MESSAGES:
        return None  # Some servers take it for no limit.
    return max(limits, default=None)


def _typed(fields: Object, name: str, kind: type) -> Any:
    value = fields.get(name)
    if value is not None and type(value) is not kind:
        raise InvalidRequest(
            f'the field "{name}" must be {_TYPE_NAMES[kind]}, not {_TYPE_NAMES[type(value)]}'
        )
    return value


def _whole(fields: Object, name: str, least: int, most: int) -> int | None:
    value = _typed(fields, name, float if type(fields.get(name)) is float else int)
    if value is not None and (not least <= value <= most or value % 1):
        raise InvalidRequest(
            f'the field "{name}" must be a whole number from {least} to {most:,}, or be left out'
        )
    return None if value is None else int(value)
