"""What each API's answer says, whether it comes whole or as events."""

import abc
from collections import Counter

from arcp.runtime.models import contents, usage
from arcp.runtime.models.endpoints import CHAT, EMBEDDINGS, MESSAGES, RESPONSES
from arcp.runtime.models.prompts import BYTES_PER_TOKEN
from arcp.runtime.models.requests import ModelRequest
from arcp.runtime.models.shapes import Object, count_of, label_of, object_of, objects_of, text_of

_MOST_KEPT = 1_000_000  # So many characters of a stream are kept as its content.
_MOST_PARTS = 1_000


class Answer(abc.ABC):
    def __init__(self, request: ModelRequest) -> None:
        self.id = ""
        self.model = ""
        self.terms: dict[str, str] = {}  # The service tier and the speed, which set the price.
        self.finish_reasons: dict[int, str] = {}
        self.error = ""
        self.ending = False  # A client may act on what it has seen as on a whole answer.
        self.whole = False
        self.usage_is_final = False
        self._request = request
        self._usage: Object = {}
        self._pieces = 0
        self._text_bytes = 0
        self._output: dict[int, list[Object]] = {}
        self._drafts: dict[tuple[int, int, str], tuple[Object, list[str]]] = {}

    @abc.abstractmethod
    def read_body(self, body: Object) -> None: ...

    @abc.abstractmethod
    def read_event(self, event: Object) -> None: ...

    def read_done(self) -> None:
        self.ending = True

    def fail(self, error: object) -> None:
        """Only its kind is kept, since its message may quote the prompt."""
        details = object_of(error)
        self.error = label_of(details.get("code")) or label_of(details.get("type")) or "error"
        self.ending = True

    def usage(self) -> usage.Usage:
        return usage.of_openai(self._usage)

    def tokens_seen(self) -> int:
        """An estimate from the output that has passed."""
        size = self._text_bytes + sum(
            len(str(part.get("content") or part.get("arguments") or ""))
            for parts in self._output.values()
            for part in parts
        )
        return max(self._pieces, -(-size // BYTES_PER_TOKEN))

    def content(self) -> list[Object]:
        output = {choice: list(parts) for choice, parts in self._output.items()}
        for (choice, _, kind), (part, pieces) in self._drafts.items():
            field = "arguments" if kind == "tool_call" else "content"
            output.setdefault(choice, []).append(part | {field: "".join(pieces)})
        return [
            {"role": "assistant", "parts": parts, "finish_reason": self.finish_reasons.get(at, "")}
            for at, parts in sorted(output.items())
        ]

    def _identify(self, body: Object) -> None:
        self.id = label_of(body.get("id")) or self.id
        self.model = label_of(body.get("model")) or self.model
        self._note_terms(body)

    def _note_terms(self, holder: Object) -> None:
        for name in ("service_tier", "speed"):
            if value := label_of(holder.get(name)):
                self.terms[name] = value

    def _note_usage(self, reported: object, *, final: bool) -> None:
        if given := object_of(reported):
            self._usage |= {name: one for name, one in given.items() if one}
            self.usage_is_final = final
            self._note_terms(given)

    def _open(self, choice: int, index: int, kind: str, **known: object) -> None:
        if len(self._drafts) < _MOST_PARTS:
            self._drafts.setdefault((choice, index, kind), ({"type": kind, **known}, []))

    def _write(self, choice: int, index: int, kind: str, text: object) -> None:
        if type(text) is not str or not text:
            return
        self._pieces += 1
        self._text_bytes += len(text) if text.isascii() else len(text.encode(errors="replace"))
        if self._text_bytes <= _MOST_KEPT:
            if (choice, index, kind) not in self._drafts:
                self._open(choice, index, kind)
            if draft := self._drafts.get((choice, index, kind)):
                draft[1].append(text)


class _Chat(Answer):
    def read_body(self, body: Object) -> None:
        self._identify(body)
        self._note_usage(body.get("usage"), final=True)
        for at, choice in enumerate(objects_of(body.get("choices"))):
            message = object_of(choice.get("message"))
            self._output[at] = contents.item_parts(message | {"role": "assistant"})
            self._finish(at, choice)
        self.whole = bool(self._output)

    def read_event(self, event: Object) -> None:
        if not self.model:
            self._identify(event)
        choices = objects_of(event.get("choices"))
        for choice in choices:
            at = count_of(choice.get("index"))
            for name, value in object_of(choice.get("delta")).items():
                if value:
                    self._read_delta(at, name, value)
            if choice.get("finish_reason"):
                self._finish(at, choice)
                self._identify(event)
                self._note_usage(choice.get("usage"), final=True)
        if reported := event.get("usage"):
            self._identify(event)
            self._note_usage(reported, final=self.ending or not choices)

    def read_done(self) -> None:
        self.whole |= bool(self._pieces or self.finish_reasons)
        self.ending = self.usage_is_final = True

    def usage(self) -> usage.Usage:
        used = super().usage()
        if "web_search" in self._request.hosted_tools and not used.web_searches:
            return used._replace(web_searches=1)  # A chat searches once, and does not say so.
        return used

    def _read_delta(self, at: int, name: str, value: object) -> None:
        if name in ("content", "refusal"):
            self._write(at, 0, "text", value)
        elif name in ("reasoning", "reasoning_content"):
            self._write(at, 0, "reasoning", value)
        elif name == "tool_calls":
            for call in objects_of(value):
                index = count_of(call.get("index"))
                function = object_of(call.get("function") or call.get("custom"))
                if tool := label_of(function.get("name")):
                    self._open(at, index, "tool_call", id=label_of(call.get("id")), name=tool)
                text = function.get("arguments") or function.get("input")
                self._write(at, index, "tool_call", text)

    def _finish(self, at: int, choice: Object) -> None:
        reason = label_of(choice.get("finish_reason"))
        if reason and len(self.finish_reasons) < self._request.choices:
            self.finish_reasons[at] = reason
        if reason == "error":
            self.fail(choice.get("error"))
        if len(self.finish_reasons) == self._request.choices:
            self.ending = self.whole = True


class _Responses(Answer):
    def __init__(self, request: ModelRequest) -> None:
        super().__init__(request)
        self._searches: Counter[str] = Counter()

    def read_body(self, body: Object) -> None:
        self._identify(body)
        self._note_usage(body.get("usage"), final=True)
        if items := objects_of(body.get("output")):
            self._drafts.clear()
            self._searches.clear()
            self._text_bytes = 0
            self._output[0] = [part for item in items for part in contents.item_parts(item)]
            for item in items:
                self._note_search(item)
        status = label_of(body.get("status")) or "completed"
        reason = label_of(object_of(body.get("incomplete_details")).get("reason"))
        self.finish_reasons[0] = reason or status
        self.whole = status in ("completed", "incomplete") and "output" in body
        if status == "failed":
            self.fail(body.get("error"))

    def read_event(self, event: Object) -> None:
        kind = text_of(event.get("type"))
        index = count_of(event.get("output_index"))
        if kind.endswith(".delta"):
            if "text" in kind or "refusal" in kind:
                part = "reasoning" if "reasoning" in kind else "text"
                self._write(0, index, part, event.get("delta"))
            elif "audio" not in kind:
                self._write(0, index, "tool_call", event.get("delta"))
        elif kind == "response.created":
            self._identify(object_of(event.get("response")))
        elif kind == "response.output_item.done":
            self._note_search(object_of(event.get("item")))
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            status = kind.removeprefix("response.")
            self.read_body({"output": []} | object_of(event.get("response")) | {"status": status})
            self.ending = True

    def usage(self) -> usage.Usage:
        used = super().usage()
        return used._replace(
            web_searches=max(used.web_searches, self._searches["web"]),
            storage_searches=self._searches["storage"],
        )

    def _note_search(self, item: Object) -> None:
        if item.get("type") == "file_search_call":
            self._searches["storage"] += 1
        elif item.get("type") == "web_search_call":
            # Opening a page and finding text in it have no fee.
            self._searches["web"] += object_of(item.get("action")).get("type", "search") == "search"


class _Embeddings(Answer):
    def read_body(self, body: Object) -> None:
        self._identify(body)
        self._note_usage(body.get("usage"), final=True)
        self.whole = "data" in body

    def read_event(self, event: Object) -> None:
        self.read_body(event)


class _Messages(Answer):
    def read_body(self, body: Object) -> None:
        self._identify(body)
        self._note_usage(body.get("usage"), final=True)
        self._note_stop(body)
        self._output[0] = contents.parts(body.get("content"))
        self.whole = "content" in body

    def read_event(self, event: Object) -> None:
        kind = event.get("type")
        index = count_of(event.get("index"))
        if kind == "content_block_delta":
            delta = object_of(event.get("delta"))
            self._write(0, index, "text", delta.get("text"))
            self._write(0, index, "reasoning", delta.get("thinking"))
            self._write(0, index, "tool_call", delta.get("partial_json"))
        elif kind == "content_block_start":
            block = object_of(event.get("content_block"))
            if tool := label_of(block.get("name")):
                self._open(0, index, "tool_call", id=label_of(block.get("id")), name=tool)
        elif kind == "message_start":
            message = object_of(event.get("message"))
            self._identify(message)
            self._note_usage(message.get("usage"), final=False)
        elif kind == "message_delta":
            self._note_usage(event.get("usage"), final=True)
            self._note_stop(object_of(event.get("delta")))
            self.ending = True
        elif kind == "message_stop":
            self.ending = self.whole = True

    def usage(self) -> usage.Usage:
        return usage.of_anthropic(self._usage)

    def _note_stop(self, holder: Object) -> None:
        if reason := label_of(holder.get("stop_reason")):
            self.finish_reasons[0] = reason


_KINDS: dict[object, type[Answer]] = {
    CHAT: _Chat,
    RESPONSES: _Responses,
    EMBEDDINGS: _Embeddings,
    MESSAGES: _Messages,
}


def answer_to(request: ModelRequest) -> Answer:
    return _KINDS[request.endpoint](request)
