"""A provider of OpenAI's chat that does as little as it can. It prints its base URL.

A request's `metadata` may ask for a `crowd`: its stream starts once that many are open, and then
sends `tokens` at `rate` a second. Each token is the time at which it was sent.
"""

import asyncio
import json
import random
import sys
import time
from contextlib import suppress

TOKENS = 16
START = {"id": "chatcmpl-1", "created": 1, "model": "gpt-4o-mini"}
STREAM = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
WHOLE = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b"

crowds: dict[int, asyncio.Barrier] = {}


def event(data: str) -> bytes:
    line = f"data: {data}\n\n".encode()
    return b"%x\r\n%b\r\n" % (len(line), line)


def chunk(**fields: object) -> bytes:
    return event(json.dumps({**START, "object": "chat.completion.chunk", **fields}))


def token(text: str | None) -> bytes:
    delta, reason = ({}, "stop") if text is None else ({"content": text}, None)
    return chunk(choices=[{"index": 0, "delta": delta, "finish_reason": reason}])


async def answer(body: bytes, writer: asyncio.StreamWriter) -> None:
    request = json.loads(body)
    asked = {name: int(value) for name, value in request.get("metadata", {}).items()}
    read, written = len(body) // 4, asked.get("tokens", TOKENS)
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    if not request.get("stream"):
        message = {"role": "assistant", "content": "word " * written}
        choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
        whole = {**START, "object": "chat.completion", "choices": choices, "usage": usage}
        data = json.dumps(whole).encode()
        writer.write(WHOLE % (len(data), data))
        return
    end = token(None) + chunk(choices=[], usage=usage) + event("[DONE]") + b"0\r\n\r\n"
    if not (crowd := asked.get("crowd")):
        writer.write(STREAM + token("word ") * written + end)
        return
    writer.write(STREAM)
    await crowds.setdefault(crowd, asyncio.Barrier(crowd)).wait()
    # The clients finish opening meanwhile, and the streams do not beat in step.
    began = time.monotonic() + 0.5 + random.random() / asked["rate"]
    for number in range(written):
        await asyncio.sleep(began + number / asked["rate"] - time.monotonic())
        writer.write(token(repr(time.monotonic())))
    await asyncio.sleep(0.5)  # The ends of the first streams do not delay the others' tokens.
    writer.write(end)


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while head := (await reader.readuntil(b"\r\n\r\n")).lower():
            length = int(head.partition(b"\r\ncontent-length:")[2].split()[0])
            await answer(await reader.readexactly(length), writer)
    writer.close()


async def main() -> None:
    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=4096, limit=1024**2)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main())
