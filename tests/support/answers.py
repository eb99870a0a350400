"""What the mock provider says, in each API's own form."""

import base64
import json
import struct
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


class ToolCall:
    def __init__(self, name, /, **arguments):
        self.name = name
        self.arguments = arguments

    def __repr__(self):
        return f"ToolCall({self.name!r}, **{self.arguments!r})"

    @property
    def json(self):
        return json.dumps(self.arguments)

    @property
    def pieces(self):
        middle = len(self.json) // 2
        return [self.json[:middle], self.json[middle:]]


@dataclass
class Answer:
    number: int
    request: dict
    words: list
    calls: list
    usage: Any
    truncated: bool
    created: int = field(default_factory=lambda: int(time.time()))

    @property
    def text(self):
        return "".join(self.words)


def _data(value):
    return f"data: {json.dumps(value)}\n\n"


def _event(type, **fields):
    return f"event: {type}\n{_data({'type': type, **fields})}"


def _objects(items):
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _chat(answer):
    message = {"role": "assistant", "content": answer.text or None, "refusal": None}
    finish = "length" if answer.truncated else "stop"
    if answer.calls:
        finish = "tool_calls"
        message["tool_calls"] = [
            {
                "id": f"call_{answer.number}_{index}",
                "type": "function",
                "function": {"name": call.name, "arguments": call.json},
            }
            for index, call in enumerate(answer.calls)
        ]
    return {
        "id": f"chatcmpl-{answer.number}",
        "object": "chat.completion",
        "created": answer.created,
        "model": answer.request["model"],
        "service_tier": "default",
        "choices": [{"index": 0, "message": message, "logprobs": None, "finish_reason": finish}],
        "usage": {
            "prompt_tokens": answer.usage.input,
            "completion_tokens": answer.usage.output,
            "total_tokens": answer.usage.input + answer.usage.output,
            "prompt_tokens_details": {"cached_tokens": answer.usage.cached, "audio_tokens": 0},
            "completion_tokens_details": {"reasoning_tokens": 0, "audio_tokens": 0},
        },
    }


def _chat_events(answer):
    head = {**_chat(answer), "object": "chat.completion.chunk"}
    [choice], usage = head.pop("choices"), head.pop("usage")
    asked = (answer.request.get("stream_options") or {}).get("include_usage")
    if asked:
        head["usage"] = None

    def chunk(delta, finish=None):
        choices = [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}]
        return _data({**head, "choices": choices})

    yield chunk({"role": "assistant", "content": None if answer.calls else "", "refusal": None})
    for word in answer.words:
        yield chunk({"content": word})
    for index, call in enumerate(answer.calls):
        opened = {
            **choice["message"]["tool_calls"][index],
            "index": index,
            "function": {"name": call.name, "arguments": ""},
        }
        yield chunk({"tool_calls": [opened]})
        for piece in call.pieces:
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    yield chunk({}, choice["finish_reason"])
    if asked:
        yield _data({**head, "choices": [], "usage": usage})
    yield "data: [DONE]\n\n"


def _chat_results(body):
    messages = _objects(body.get("messages"))
    return [message.get("content") for message in messages if message.get("role") == "tool"]


def _response(answer):
    status = "incomplete" if answer.truncated else "completed"
    calls = [
        {
            "id": f"fc_{answer.number}_{index}",
            "type": "function_call",
            "status": "completed",
            "call_id": f"call_{answer.number}_{index}",
            "name": call.name,
            "arguments": call.json,
        }
        for index, call in enumerate(answer.calls)
    ]
    message = {
        "id": f"msg_{answer.number}",
        "type": "message",
        "status": status,
        "role": "assistant",
        "content": [
            {"type": "output_text", "text": answer.text, "annotations": [], "logprobs": []}
        ],
    }
    return {
        "id": f"resp_{answer.number}",
        "object": "response",
        "created_at": answer.created,
        "status": status,
        "error": None,
        "incomplete_details": {"reason": "max_output_tokens"} if answer.truncated else None,
        "instructions": answer.request.get("instructions"),
        "model": answer.request["model"],
        "service_tier": "default",
        "output": calls or [message],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": answer.request.get("tools", []),
        "text": answer.request.get("text", {"format": {"type": "text"}}),
        "metadata": {},
        "usage": {
            "input_tokens": answer.usage.input,
            "input_tokens_details": {"cached_tokens": answer.usage.cached},
            "output_tokens": answer.usage.output,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": answer.usage.input + answer.usage.output,
        },
    }


def _response_events(answer):
    for number, (type, fields) in enumerate(_response_steps(answer)):
        yield _event(f"response.{type}", sequence_number=number, **fields)


def _response_steps(answer):
    whole = _response(answer)
    begun = {**whole, "status": "in_progress", "incomplete_details": None}
    begun.update(output=[], usage=None)
    yield "created", {"response": begun}
    yield "in_progress", {"response": begun}
    for index, item in enumerate(whole["output"]):
        at = {"item_id": item["id"], "output_index": index}
        empty = {"arguments": ""} if answer.calls else {"content": []}
        opened = {**item, "status": "in_progress", **empty}
        yield "output_item.added", {"output_index": index, "item": opened}
        if answer.calls:
            call = answer.calls[index]
            for piece in call.pieces:
                yield "function_call_arguments.delta", {**at, "delta": piece}
            yield "function_call_arguments.done", {**at, "name": call.name, "arguments": call.json}
        else:
            [part], at["content_index"] = item["content"], 0
            yield "content_part.added", {**at, "part": {**part, "text": ""}}
            for word in answer.words:
                yield "output_text.delta", {**at, "delta": word, "logprobs": []}
            yield "output_text.done", {**at, "text": answer.text, "logprobs": []}
            yield "content_part.done", {**at, "part": part}
        yield "output_item.done", {"output_index": index, "item": item}
    yield whole["status"], {"response": whole}


def _response_results(body):
    items = _objects(body.get("input"))
    return [item.get("output") for item in items if item.get("type") == "function_call_output"]


def _embeddings(answer):
    inputs = answer.request.get("input")
    many = isinstance(inputs, list) and inputs and not isinstance(inputs[0], int)

    def vector(index):
        values = [float(answer.number), float(index), 0.5, -0.25]
        if answer.request.get("encoding_format") == "base64":
            return base64.b64encode(struct.pack("<4f", *values)).decode()
        return values

    return {
        "object": "list",
        "model": answer.request["model"],
        "data": [
            {"object": "embedding", "index": index, "embedding": vector(index)}
            for index in range(len(inputs) if many else 1)
        ],
        "usage": {"prompt_tokens": answer.usage.input, "total_tokens": answer.usage.input},
    }


def _message(answer):
    calls = [
        {
            "type": "tool_use",
            "id": f"toolu_{answer.number}_{index}",
            "name": call.name,
            "input": call.arguments,
        }
        for index, call in enumerate(answer.calls)
    ]
    return {
        "id": f"msg_{answer.number}",
        "type": "message",
        "role": "assistant",
        "model": answer.request["model"],
        "content": calls or [{"type": "text", "text": answer.text}],
        "stop_reason": "tool_use" if calls else "max_tokens" if answer.truncated else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": answer.usage.input - answer.usage.cached,
            "cache_creation_input_tokens": 0,
            "cache_read_input_tokens": answer.usage.cached,
            "output_tokens": answer.usage.output,
            "service_tier": "standard",
        },
    }


def _message_events(answer):
    whole = _message(answer)
    usage = {**whole["usage"], "output_tokens": 1}
    begun = {**whole, "content": [], "stop_reason": None, "usage": usage}
    yield _event("message_start", message=begun)
    yield _event("ping")
    for index, block in enumerate(whole["content"]):
        if answer.calls:
            opened = {**block, "input": {}}
            pieces = answer.calls[index].pieces
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        else:
            opened = {**block, "text": ""}
            deltas = [{"type": "text_delta", "text": word} for word in answer.words]
        yield _event("content_block_start", index=index, content_block=opened)
        for delta in deltas:
            yield _event("content_block_delta", index=index, delta=delta)
        yield _event("content_block_stop", index=index)
    ending = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    yield _event("message_delta", delta=ending, usage={"output_tokens": answer.usage.output})
    yield _event("message_stop")


def _message_results(body):
    messages = _objects(body.get("messages"))
    blocks = [block for message in messages for block in _objects(message.get("content"))]
    return [block.get("content") for block in blocks if block.get("type") == "tool_result"]


@dataclass
class Format:
    whole: Callable
    events: Callable | None
    tool_results: Callable
    request_id: str = "x-request-id"


FORMATS = {
    "/v1/chat/completions": Format(_chat, _chat_events, _chat_results),
    "/v1/responses": Format(_response, _response_events, _response_results),
    "/v1/embeddings": Format(_embeddings, None, lambda body: []),
    "/v1/messages": Format(_message, _message_events, _message_results, "request-id"),
}
