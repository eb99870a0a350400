"""Each API's messages in one form: that of OpenTelemetry's GenAI conventions."""

from typing import Any

import msgspec

from arcp.runtime.models.prompts import AUDIO, FILES, IMAGES
from arcp.runtime.models.shapes import Object, object_of, objects_of, text_of

MOST_LOGGED = 200 * 1024

_TEXTS = frozenset({"text", "input_text", "output_text", "summary_text", "reasoning_text"})
_CALLS = frozenset({"tool_use", "function_call", "custom_tool_call"})
_RESULTS = frozenset({"tool_result", "function_call_output", "custom_tool_call_output"})


def prompt(fields: Object) -> list[Object]:
    """The instructions come first, as a system message. Of media, only the type is kept."""
    first = instructions(fields)
    return ([{"role": "system", "parts": first}] if first else []) + messages(fields)


def for_log(messages: list[Object]) -> list[object]:
    """The last messages that fit in an event. The end of a conversation is its new part."""
    kept: list[object] = []
    room = MOST_LOGGED
    for message in reversed(messages):
        encoded = msgspec.json.encode(message)
        if (room := room - len(encoded)) < 0:
            kept.append({"omitted": f"{len(messages) - len(kept)} of {len(messages)} messages"})
            break
        kept.append(msgspec.Raw(encoded))
    return kept[::-1]


def instructions(fields: Object) -> list[Object]:
    return parts(fields.get("system") or fields.get("instructions") or [])


def messages(fields: Object) -> list[Object]:
    found = []
    given = fields.get("messages") or fields.get("input")
    for item in given if type(given) is list else [given]:
        if type(item) is str:
            found.append({"role": "user", "parts": parts(item)})
        elif type(item) is dict:
            found.append({"role": _role(item), "parts": item_parts(item)})
    return found


def item_parts(item: Object) -> list[Object]:
    """The parts of a message, or of an item of the Responses API."""
    if "role" not in item and item.get("type") != "message":
        return [_part(item)]
    if item.get("role") == "tool":
        return [_result(item.get("tool_call_id"), item.get("content"))]
    found = parts(item.get("content") or item.get("refusal"))
    for call in objects_of(item.get("tool_calls")):
        found.append(_call(call.get("id"), object_of(call.get("function") or call.get("custom"))))
    return found


def parts(content: object) -> list[Object]:
    if type(content) is str:
        return [{"type": "text", "content": content}]
    return [_part(part) for part in objects_of(content)]


def _role(item: Object) -> str:
    is_result = text_of(item.get("type")).endswith("_output")
    return text_of(item.get("role")) or ("tool" if is_result else "assistant")


def _part(part: Object) -> Object:
    kind = text_of(part.get("type"))
    if kind in _TEXTS or kind == "refusal":
        return {"type": "text", "content": text_of(part.get("text") or part.get("refusal"))}
    if kind == "thinking":
        return {"type": "reasoning", "content": text_of(part.get("thinking"))}
    if kind == "reasoning":
        texts = objects_of(part.get("summary") or part.get("content"))
        return {"type": "reasoning", "content": "".join(text_of(one.get("text")) for one in texts)}
    if kind in _CALLS:
        return _call(part.get("call_id") or part.get("id"), part)
    if kind in _RESULTS:
        content = part.get("content", part.get("output"))
        return _result(part.get("tool_use_id") or part.get("call_id"), content)
    for name, kinds in (("image", IMAGES), ("audio", AUDIO), ("file", FILES)):
        if kind in kinds:
            return {"type": name}
    return {"type": kind}


def _call(call_id: Any, call: Object) -> Object:
    arguments = call.get("arguments", call.get("input"))
    return {"type": "tool_call", "id": call_id, "name": call.get("name"), "arguments": arguments}


def _result(call_id: Any, content: object) -> Object:
    response = content if type(content) is str else parts(content)
    return {"type": "tool_call_response", "id": call_id, "response": response}
