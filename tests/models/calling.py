"""Calling the gateway with a plain HTTP client, and reading what a job's log says of it."""

import json
import ssl
from contextlib import asynccontextmanager
from decimal import Decimal

import httpx
import pytest

import arcp
from arcp import events
from tests.durable.deployment import Deployment, events_of
from tests.support.waiting import TIMEOUT

PRICE = {"input": "2", "output": "10"}
LEASE = {"model.use": ["small*", "unpriced", "unrouted"]}

_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Each client would otherwise load certificates.


def deployed(store, stack, upstream):
    deployment = Deployment(store, stack)
    route = {"api": "openai", **upstream.openai}
    deployment.routes = [
        {"pattern": "small*", "price": arcp.Price(**PRICE), **route},
        {"pattern": "unpriced", **route},
    ]
    return deployment


@pytest.fixture
def site(sqlite_store, stack, upstream):
    return deployed(sqlite_store, stack, upstream)


def client(arguments, kind=httpx.AsyncClient):
    headers = {"authorization": f"Bearer {arguments['api_key']}"}
    limits = httpx.Limits(max_connections=None)
    return kind(
        base_url=arguments["base_url"], headers=headers, timeout=TIMEOUT, limits=limits, verify=_TLS
    )


def body(prompt, *, system="Be brief.", model="small", **more):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": prompt}]
    return {"model": model, "messages": messages, **more}


async def chat(ctx, prompt="Hello", **more):
    async with client(ctx.models.openai) as http:
        response = await http.post("chat/completions", json=body(prompt, **more))
    return response.raise_for_status().json()["choices"][0]["message"]["content"]


@asynccontextmanager
async def streaming(ctx, prompt="Hello", **more):
    async def pieces(response):
        async for line in response.aiter_lines():
            if line.startswith("data: {"):
                for choice in json.loads(line.removeprefix("data: "))["choices"]:
                    if text := choice["delta"].get("content"):
                        yield text

    request = body(prompt, stream=True, **more)
    async with (
        client(ctx.models.openai) as http,
        http.stream("POST", "chat/completions", json=request) as response,
    ):
        yield pieces(response.raise_for_status())


async def streamed(ctx, prompt="Hello", **more):
    async with streaming(ctx, prompt, **more) as pieces:
        return "".join([piece async for piece in pieces])


async def charges(job):
    """Each as its amount and its basis."""
    metrics = await events_of(job, events.Metric)
    costs = [one for one in metrics if one.name == "cost.inference"]
    return [(Decimal(str(one.value)), one.dimensions["basis"]) for one in costs]


def billed(upstream):
    return [(one.usage.cost(**PRICE), "usage") for one in upstream.requests if one.usage]
