"""A model provider on loopback: OpenAI's chat, responses and embeddings, Anthropic's messages.

It runs in a thread of its own, so it also serves blocking clients and other processes.

    with MockUpstream() as upstream:                 # or the `upstream` fixture
        runtime.models("gpt-*", api="openai", **upstream.openai)       # base_url and api_key
        runtime.models("claude-*", api="anthropic", **upstream.anthropic)
        ...
        [request] = upstream.requests                # path, query, headers, body, json
        assert answer == request.text                # No two answers have the same text.
        assert spent == request.usage.cost(input="2.50", output="10")

An answer has `upstream.output_tokens` words, each a token, or fewer if the request has a limit.

A script is the turns of a conversation. The number of tool results in a request picks the turn,
and after the last turn comes text. A function of the request that returns a turn does as well.

    upstream.script = [
        ToolCall("lookup", order=7),
        [ToolCall("refund", order=7), ToolCall("refund", order=8)],    # parallel calls
        '{"refunded": true}',                                          # this very text
    ]

Faults apply to the next `times` requests.

    upstream.fail(429, headers={"retry-after": "1"}, times=2)
    upstream.cut()                                   # The connection breaks in mid-answer.
    upstream.hold("stream", times=50)                # or "head"; without `times`, every request
    await upstream.holding(50)
    upstream.release()                               # It also stops holding later requests.

The waits are `received`, `holding`, `answered` and `abandoned`, each of a count. Blocking code
has `upstream.wait(lambda: ...)`.
"""

import asyncio
import json
import math
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from http import HTTPStatus

from tests.support.answers import FORMATS, Answer, ToolCall
from tests.support.waiting import TIMEOUT, until

__all__ = ["KEY", "MockUpstream", "Request", "ToolCall", "Usage"]

KEY = "sk-real-5f1c0de7a9b34e62"


@dataclass(frozen=True)
class Usage:
    input: int  # It includes `cached`, although Anthropic reports the two apart.
    output: int
    cached: int = 0

    def cost(self, input, output, cached_input=None):
        """In USD, at these prices for a million tokens."""
        fresh = (self.input - self.cached) * Decimal(input)
        cached = self.cached * Decimal(input if cached_input is None else cached_input)
        return (fresh + cached + self.output * Decimal(output)) / 1_000_000


@dataclass
class Request:
    path: str
    query: str
    headers: dict  # The names are in lower case.
    body: bytes
    connection: int  # Requests that share a connection have the same number.
    earlier: "Request | None" = None  # It goes on from that one's answer, which it names by id.
    status: int | None = None
    id: str | None = None
    text: str | None = None
    tool_calls: list = field(default_factory=list)
    usage: Usage | None = None  # What a provider would bill, even if the client never saw it.
    held: bool = False
    answered: bool = False
    abandoned: bool = False  # The client left before the end of the answer.

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def tool_results(self):
        earlier = self.earlier.tool_results if self.earlier else []
        return earlier + FORMATS[self.path].tool_results(self.json)


@dataclass
class _Fault:
    kind: str
    times: float
    detail: object = None


class MockUpstream:
    def __init__(self, key=KEY):
        self.key = key  # With None, any key will do.
        self.requests = []
        self.script = []
        self.input_tokens = None  # With None, a token for four bytes of the request.
        self.output_tokens = 8
        self.cached_tokens = 0
        self._faults = []
        self._lock = threading.Lock()
        self._connections = 0
        self._answers = 0

    def __enter__(self):
        listening = threading.Event()
        self._thread = threading.Thread(
            target=lambda: asyncio.run(self._run(listening)), name="mock-upstream", daemon=True
        )
        self._thread.start()
        assert listening.wait(TIMEOUT)
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join(TIMEOUT)
        assert not self._thread.is_alive()

    @property
    def openai(self):
        return {"base_url": f"{self.origin}/v1", "api_key": self.key}

    @property
    def anthropic(self):
        return {"base_url": self.origin, "api_key": self.key}

    def fail(self, status, *, headers=None, message="The mock was told to fail.", times=1):
        self._add(_Fault("fail", times, (status, message, headers or {})))

    def cut(self, *, times=1):
        self._add(_Fault("cut", times))

    def hold(self, at="head", *, times=math.inf):
        """Stop before the head, or with "stream" half-way through the answer, until `release`."""
        assert at in ("head", "stream")
        self._add(_Fault(at, times, self._released))

    def release(self):
        with self._lock:
            self._faults = [each for each in self._faults if each.kind in ("fail", "cut")]
            released, self._released = self._released, asyncio.Event()
        self._loop.call_soon_threadsafe(released.set)

    async def received(self, count=1):
        await until(lambda: len(self.requests) >= count)

    async def holding(self, count=1):
        await until(lambda: sum(each.held for each in self.requests) >= count)

    async def answered(self, count=1):
        await until(lambda: sum(each.answered for each in self.requests) >= count)

    async def abandoned(self, count=1):
        await until(lambda: sum(each.abandoned for each in self.requests) >= count)

    def wait(self, condition, timeout=TIMEOUT):
        deadline = time.monotonic() + timeout
        while not (value := condition()):
            if time.monotonic() > deadline:
                raise TimeoutError
            time.sleep(0.005)
        return value

    def _add(self, fault):
        with self._lock:
            self._faults.append(fault)

    def _take(self, kind):
        with self._lock:
            for fault in self._faults:
                if fault.kind == kind and fault.times > 0:
                    fault.times -= 1
                    return fault
        return None

    async def _run(self, listening):
        self._loop = asyncio.get_running_loop()
        self._stopping = asyncio.Event()
        self._released = asyncio.Event()
        self._open = {}
        # asyncio turns Nagle's algorithm off on every connection.
        server = await asyncio.start_server(self._accept, "127.0.0.1", 0, backlog=1024)
        self.origin = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        listening.set()
        await self._stopping.wait()
        server.close()
        while self._open:
            for writer in self._open.values():
                writer.transport.abort()
            await asyncio.wait(self._open)

    def _accept(self, reader, writer):
        self._connections += 1
        task = asyncio.create_task(self._serve(reader, writer, self._connections))
        self._open[task] = writer
        task.add_done_callback(self._open.pop)

    async def _serve(self, reader, writer, connection):
        # The next request is read during the answer, which is how a client is seen to leave.
        reading = asyncio.create_task(_read(reader, connection))
        try:
            while request := await reading:
                reading = asyncio.create_task(_read(reader, connection))
                try:
                    await self._answer(request, writer, reading)
                except ConnectionError:
                    request.abandoned = True
                if not request.answered or request.headers.get("connection") == "close":
                    break
        finally:
            reading.cancel()
            writer.close()
            with suppress(OSError):
                await writer.wait_closed()

    async def _answer(self, request, writer, reading):
        head_hold, stream_hold = self._take("head"), self._take("stream")
        refusal = self._refusal(request)
        cut = None if refusal else self._take("cut")
        status, headers, parts = self._error(request, *refusal) if refusal else self._ok(request)
        request.status = status
        self.requests.append(request)

        if head_hold:
            await _pause(request, head_hold.detail, reading)
        lines = [f"HTTP/1.1 {status} {_phrase(status)}", *(f"{k}: {v}" for k, v in headers.items())]
        writer.write("\r\n".join([*lines, "", ""]).encode())
        for index, part in enumerate(parts):
            if index == len(parts) // 2:
                if stream_hold:
                    await _pause(request, stream_hold.detail, reading)
                if cut:
                    return
            if index == len(parts) - 1:
                request.answered = True  # A test may look as soon as its client has the bytes.
            writer.write(part)
            await writer.drain()

    def _refusal(self, request):
        if request.path not in FORMATS:
            return 404, f"There is no {request.path}.", {}
        key = request.headers.get("authorization", "").removeprefix("Bearer ")
        if request.path == "/v1/messages":
            key = request.headers.get("x-api-key", key)  # Anthropic takes either header.
            if "anthropic-version" not in request.headers:
                return 400, "anthropic-version: header is required", {}
        if self.key is not None and key != self.key:
            return 401, f"Incorrect API key provided: {key}", {}
        try:
            request.json["model"]
        except (ValueError, KeyError, TypeError):
            return 400, "The body must be a JSON object with a model.", {}
        thread = request.json.get("thread") or {}
        if id := request.json.get("previous_response_id") or thread.get("previous_message_id"):
            request.earlier = next((each for each in self.requests if each.id == id), None)
        fault = self._take("fail")
        return fault and fault.detail

    def _error(self, request, status, message, headers):
        error = {"type": "api_error", "message": message}
        if request.path == "/v1/messages":
            return _whole(status, headers, {"type": "error", "error": error})
        return _whole(status, headers, {"error": {**error, "param": None, "code": None}})

    def _ok(self, request):
        body, format = request.json, FORMATS[request.path]
        self._answers += 1
        number = self._answers
        turn = self._turn(request)
        calls = turn if isinstance(turn, list) else []
        if isinstance(turn, str):
            words = [turn[start : start + 4] for start in range(0, len(turn), 4)]
        elif calls:
            words = []
        else:
            words = [f"answer-{number}", *(f" word{n}" for n in range(1, self.output_tokens))]
        limits = ("max_tokens", "max_completion_tokens", "max_output_tokens")
        limit = min((body[name] for name in limits if body.get(name)), default=math.inf)
        kept = words[: min(len(words), limit)]
        output = min(self.output_tokens, limit) if calls else len(kept)
        input = self.input_tokens or math.ceil(len(request.body) / 4)
        if request.path == "/v1/embeddings":
            usage = Usage(input, 0)
        else:
            usage = Usage(input, output, min(self.cached_tokens, input))
            request.text, request.tool_calls = "".join(kept), calls
        answer = Answer(number, body, kept, calls, usage, truncated=len(kept) < len(words))
        whole = format.whole(answer)
        request.id, request.usage = whole.get("id"), usage

        headers = {format.request_id: f"req_{number}"}
        if not (body.get("stream") and format.events):
            return _whole(200, headers, whole)
        headers["content-type"] = "text/event-stream; charset=utf-8"
        headers["transfer-encoding"] = "chunked"
        events = [*(event.encode() for event in format.events(answer)), b""]
        return 200, headers, [b"%x\r\n%s\r\n" % (len(event), event) for event in events]

    def _turn(self, request):
        """A list of tool calls, a text, or None for a text of the mock's own."""
        if callable(self.script):
            return _listed(self.script(request))
        results = len(request.tool_results)
        for turn in map(_listed, self.script):
            if results <= 0 or not isinstance(turn, list):
                return turn
            results -= len(turn)
        return None


def _listed(turn):
    return [turn] if isinstance(turn, ToolCall) else turn


def _phrase(status):
    with suppress(ValueError):
        return HTTPStatus(status).phrase
    return "Unknown"


def _whole(status, headers, value):
    body = json.dumps(value).encode()
    headers = {"content-type": "application/json", "content-length": len(body), **headers}
    return status, headers, [body[: len(body) // 2], body[len(body) // 2 :]]


async def _pause(request, released, reading):
    waiting = asyncio.create_task(released.wait())
    request.held = True
    await asyncio.wait([waiting, reading], return_when=asyncio.FIRST_COMPLETED)
    request.held = False
    waiting.cancel()
    if reading.done():
        raise ConnectionResetError


async def _read(reader, connection):
    """The next request, or None once the client has left."""
    with suppress(OSError, asyncio.IncompleteReadError):
        start, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")[:-2]
        fields = (line.partition(":") for line in lines)
        headers = {name.lower(): value.strip() for name, _, value in fields}
        if headers.get("transfer-encoding") == "chunked":
            body = b""
            while size := int(await reader.readuntil(b"\r\n"), 16):
                body += (await reader.readexactly(size + 2))[:-2]
            await reader.readexactly(2)
        else:
            body = await reader.readexactly(int(headers.get("content-length", 0)))
        path, _, query = start.split()[1].partition("?")
        return Request(path, query, headers, body, connection)
    return None
