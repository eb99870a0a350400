"""Callers of the HTTP door."""

import asyncio
import json
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import httpx
import pytest

from tests.support.waiting import TIMEOUT, soon, until


class Web(httpx.AsyncClient):
    def __init__(self, root, token=None, **options):
        headers = {} if token is None else {"Authorization": f"Bearer {token}"}
        # Loading the system's certificates would take longer than most tests.
        options = {"verify": False, "timeout": TIMEOUT, "trust_env": False} | options
        super().__init__(base_url=f"{root}api/", headers=headers, **options)

    async def submit(self, agent, input=None, **options):
        """The path of the new job."""
        reply = await self.post("jobs", json={"agent": agent, "input": input, **options})
        assert reply.status_code == 202, reply.text
        return f"jobs/{reply.json()['id']}"

    async def read(self, path, **params):
        reply = await self.get(path, params=params or None)
        assert reply.status_code == 200, reply.text
        return reply.json()

    async def question(self, job):
        async def asked():
            return (await self.read(f"{job}/questions"))["questions"]

        return (await until(asked))[0]

    async def events(self, job, **options):
        reply = await self.get(f"{job}/events", **options)
        assert reply.status_code == 200, reply.text
        return events_in(reply.text)


def events_in(text):
    """Each event's data, with its `id` and its name as `event`."""
    blocks = (
        dict(line.split(": ", 1) for line in block.splitlines() if ": " in line)
        for block in text.split("\n\n")
    )
    return [
        {"id": one.get("id"), "event": one["event"]} | json.loads(one["data"])
        for one in blocks
        if "data" in one
    ]


def problem(reply, status, code="INVALID_REQUEST"):
    """Its message, once its form has been checked."""
    assert reply.status_code == status, reply.text
    assert reply.headers["content-type"] == "application/problem+json"
    found = reply.json()
    assert (found["status"], found["code"], found["detail"]) == (status, code, found["message"])
    return found["detail"]


@pytest.fixture
def web(serve, stack):
    """`await web(*agents, **settings)` gives a caller, with the runtime as its `served`."""

    async def start(*agents, token=None, **settings):
        served = await serve(*agents, doors=["http"], **settings)
        client = await stack.enter_async_context(Web(served.root, token))
        client.served = served
        return client

    return start


@asynccontextmanager
async def socket_to(root):
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(root).port)
    try:
        yield reader, writer
    finally:
        writer.transport.abort()


def head(line, *fields):
    return "\r\n".join([f"{line} HTTP/1.1", "Host: localhost", *fields, "", ""]).encode()


async def response(reader):
    """The status and the body of one that has a length."""
    found = (await soon(reader.readuntil(b"\r\n\r\n"))).decode().lower()
    size = found.partition("content-length: ")[2].partition("\r")[0]
    return int(found.split()[1]), await soon(reader.readexactly(int(size or 0)))
