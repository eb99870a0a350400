"""The harness carries an app's routes along, or points them at a mock."""

import json
from decimal import Decimal

import httpx2
import pytest

import arcp
from arcp.testing import Harness
from tests.support.upstream import KEY, MockUpstream
from tests.support.waiting import collect, soon

LEASE = {"model.use": ["**"]}


async def ask(model: str, ctx: arcp.Context) -> int:
    access = ctx.models.openai
    async with httpx2.AsyncClient(trust_env=False, verify=False) as http:
        answer = await http.post(
            f"{access['base_url']}/chat/completions",
            headers={"authorization": f"Bearer {access['api_key']}"},
            json={"model": model, "messages": [{"role": "user", "content": "Hi"}]},
        )
    return answer.status_code


def app(pattern, upstream):
    runtime = arcp.Runtime()
    runtime.agent(ask)
    runtime.models(pattern, api="openai", price=arcp.Price(input=1, output=4), **upstream.openai)
    return runtime


@pytest.fixture
def mock():
    with MockUpstream(key=None) as mock:
        yield mock


async def test_a_restart_keeps_the_routes_or_brings_those_of_the_new_code(upstream):
    async with Harness() as harness:
        session = await harness.connect(app("old", upstream))
        await harness.restart(crash=True)
        assert await soon(session.invoke("ask", "old", lease=LEASE)) == 200
        await harness.restart(app("new", upstream))
        assert await soon(session.invoke("ask", "old", lease=LEASE)) == 400
        assert await soon(session.invoke("ask", "new", lease=LEASE)) == 200


async def test_a_mock_gets_the_calls_at_the_app_s_price_and_not_its_key(upstream, mock):
    async with Harness() as harness:
        models = {"openai": mock.openai["base_url"]}
        session = await harness.connect(app("old", upstream), models=models)
        assert await soon(session.invoke("ask", "old", lease=LEASE)) == 200
        await harness.restart(app("new", upstream))
        seen = await collect((await session.submit("ask", "new", lease=LEASE)).events())
    [cost] = [one.value for one in seen if getattr(one, "name", "") == "cost.inference"]
    assert Decimal(str(cost)) == mock.requests[1].usage.cost(input=1, output=4)
    assert KEY not in json.dumps([request.headers for request in mock.requests])
    assert not upstream.requests


def test_a_function_gets_a_route_to_the_mock(arcp_harness, mock):
    session = arcp_harness.connect(ask, models={"openai": mock.openai["base_url"]})
    assert session.invoke("ask", "any/model", lease=LEASE) == 200


def test_an_api_without_a_mock_has_no_route(arcp_harness, upstream):
    session = arcp_harness.connect(app("*", upstream), models={})
    with pytest.raises(arcp.InvalidRequest, match="no route"):
        session.invoke("ask", "small", lease=LEASE)


def test_a_runtime_served_in_the_background_has_its_routes(upstream):
    with arcp.sync.serve(app("*", upstream)) as server, arcp.sync.connect(server.url) as session:
        assert session.invoke("ask", "small", lease=LEASE) == 200
