"""The digests by which a request finds its record. They are stored, so they must not change."""

import hashlib
from typing import Any

import msgspec

from arcp.runtime.models.endpoints import Endpoint
from arcp.runtime.models.shapes import Object, text_of

_SORTED = msgspec.json.Encoder(order="sorted")

# Clients fill these with the ids of a run or a process, and the answer does not depend on them.
_INCIDENTAL = frozenset(
    {
        *("metadata", "user", "safety_identifier", "prompt_cache_key", "session_id", "trace"),
        *("litellm_metadata", "litellm_session_id", "litellm_trace_id", "client_metadata"),
    }
)
_EARLIER_TURNS = ("previous_response_id", "conversation", "thread")
_INSTRUCTING_ROLES = ("system", "developer")
# A framework sends these or not, depending on the model's name and on its settings.
_REASONING = frozenset({"reasoning", "thinking", "redacted_thinking"})
_OPTIONAL = frozenset(
    {
        *("id", "status", "phase", "annotations", "logprobs", "detail"),
        *("cache_control", "prompt_cache_breakpoint", "reasoning", "reasoning_content"),
    }
)
_TEXTS = frozenset({"text", "input_text", "output_text"})


def exact(endpoint: Endpoint, fields: Object) -> str:
    kept = {name: value for name, value in fields.items() if name not in _INCIDENTAL}
    return _digest([endpoint.path, kept])


def loose(endpoint: Endpoint, stream: bool, fields: Object) -> str:
    """It stands for the conversation, whatever the model, tools, instructions and settings."""
    given = fields.get("messages", fields.get("input"))
    earlier = [fields.get(name) for name in _EARLIER_TURNS]
    return _digest([endpoint.path, stream, earlier, fields.get("prompt"), _essence(given)])


def _essence(content: Any) -> Any:
    if type(content) is not list:
        return content
    kept = []
    for part in content:
        if type(part) is not dict:
            kept.append(part)
        elif (kind := text_of(part.get("type"))) in _TEXTS:
            kept.append(part.get("text"))
        elif kind not in _REASONING and part.get("role") not in _INSTRUCTING_ROLES:
            kept.append(_essence_of_part(kind, part))
    # Text becomes a list of one part when it gets a mark for the cache.
    return kept[0] if len(kept) == 1 and type(kept[0]) is str else kept


def _essence_of_part(kind: str, part: Object) -> Object:
    kept = {name: one for name, one in part.items() if one is not None and name not in _OPTIONAL}
    if kind == "message":
        del kept["type"]
    elif kept.get("role") == "assistant":
        kept.pop("name", None)  # LangGraph writes its agent's name here.
    elif "id" in part and not kept.keys() - {"type"}:
        kept["id"] = part["id"]  # It refers to a stored item.
    if "content" in kept:
        kept["content"] = _essence(kept["content"])
    return kept


def _digest(value: object) -> str:
    return hashlib.sha256(_SORTED.encode(value)).hexdigest()[:32]
