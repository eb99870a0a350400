"""An agent says which lease it needs, and every way in passes that on without granting it."""

import asyncio
import sys
from pathlib import Path

import pytest

import arcp
from arcp.wire import features
from tests.support.waiting import soon

NEEDS = {"tool.call": ["search.*"], "cost.budget": ["USD:0.50"]}


async def research(input, ctx):
    ctx.authorize("tool.call", "search.web")
    return ctx.lease


def researching(**settings):
    runtime = arcp.Runtime(**settings)
    runtime.agent(needs={"tool.call": "search.*", "cost.budget": "USD:0.50"})(research)
    return runtime


@pytest.mark.parametrize("dialect", ["v1", "rfc1"])
async def test_needs_are_a_lease_that_the_caller_has_to_grant(serve, dialect):
    session = await (await serve(researching())).connect(dialect=dialect)
    (info,) = session.agents
    assert (info.needs, info.needs_by_version) == (NEEDS, {})
    assert await soon(session.invoke("research", lease=info.needs)) == NEEDS
    with pytest.raises(arcp.PermissionDenied):
        await soon(session.invoke("research"))


async def test_the_policy_caps_them(serve):
    policy = arcp.Policy(lease={"tool.call": "search.web"}, budget="USD:0.10")
    session = await (await serve(researching(policy=policy))).connect()
    granted = await soon(session.invoke("research", lease=session.agents[0].needs))
    assert granted == {"tool.call": ["search.web"], "cost.budget": ["USD:0.10"]}


async def test_each_version_that_the_caller_may_run_has_its_own(serve):
    runtime = researching(policy=arcp.Policy(agents=["research@1", "research@2", "research@3"]))
    for version, needs in {"2": NEEDS, "3": None, "4": {"model.use": "secret"}}.items():
        runtime.agent(version=version, needs=needs)(research)
    (info,) = (await (await serve(runtime)).connect()).agents
    assert (info.needs, info.needs_by_version) == (NEEDS, {"3": {}})


async def test_a_program_lists_paths_as_written_and_urls_without_passwords():
    runtime = arcp.Runtime()
    needs = {"fs.read": Path("data/**"), "net.fetch": "https://me:pw@A.example/**", "fs.write": []}
    runtime.command("list", ["ls"], needs=needs)
    async with runtime.connect() as session:
        (info,) = session.agents
    assert info.needs == {"fs.read": ["data/**"], "net.fetch": ["https://a.example/**"]}


@pytest.mark.parametrize(
    ("needs", "cause"),
    [
        (["model.use"], "maps namespaces to patterns"),
        ("", "maps namespaces to patterns"),
        ({"model": "gpt-*"}, "unknown lease namespace"),
        ({"tool.call": [research]}, "a pattern is text"),
        ({"cost.budget": "5"}, "CURRENCY:AMOUNT"),
        ({"fs.read": "~/data"}, "starts with ~"),
        ({"net.fetch": "example.com"}, "https://host"),
        ({"tool.call": ["x" * 4000] * 100}, "fixed limit"),
        ({"tool.call": "\ud800"}, "text"),
    ],
)
def test_a_mistake_is_refused_at_registration(needs, cause):
    runtime = arcp.Runtime()
    with pytest.raises(arcp.InvalidRequest, match=f"the needs of research: .*{cause}"):
        runtime.agent(needs=needs)(research)
    with pytest.raises(arcp.InvalidRequest, match=f"the needs of list: .*{cause}"):
        runtime.command("list", ["ls"], needs=needs)


async def test_only_a_client_that_asks_for_schemas_is_sent_them(serve):
    served = await serve(researching())
    plain = {"name": "research", "versions": ["1"], "default": "1"}
    for offered in (["agent_versions"], ["agent_versions", features.SCHEMAS]):
        welcome = await (await served.raw(hello=False)).hello(features=offered)
        (entry,) = welcome["payload"]["capabilities"]["agents"]
        assert entry["needs"] == NEEDS if features.SCHEMAS in offered else entry == plain


async def test_they_come_over_stdio_and_to_a_blocking_client(tmp_path):
    app = f"import arcp\nruntime = arcp.Runtime()\nruntime.command('list', ['ls'], needs={NEEDS})"
    (tmp_path / "app.py").write_text(app)
    argv = [sys.executable, "-m", "arcp", "serve", "app.py", "--stdio", "--store", "memory"]

    def ask():
        with arcp.sync.spawn(argv, cwd=tmp_path) as session:
            return session.agents[0].needs

    assert await soon(asyncio.to_thread(ask), 60) == NEEDS
