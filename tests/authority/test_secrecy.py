"""No error, log line or repr holds a secret."""

from contextlib import suppress

import pytest
from arcp_conformance.cli import main as conformance

import arcp
from arcp.secrecy import masked
from arcp.wire import messages as m
from tests.support.waiting import soon


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("wss://host:1/arcp", "wss://host:1/arcp"),
        ("https://me:hunter2@host/keys", "https://***@host/keys"),
        ("me:hunter2@host:1", "***@host:1"),
        ("postgresql://me:a/b@c#hunter2@host/db", "postgresql://***@host/db"),
        ("ws://[::1/arcp?token=hunter2", "ws://[::1/arcp?***"),
        ("postgresql://host:1/db?user=a@b&password=hunter2", "postgresql://***"),
        ("https://host/@scope/name?key=hunter2", "https://host/@scope/name?***"),
        ("host=db password=hunter2", "host=***"),
        ("password=a@hunter2", "***"),
    ],
)
def test_a_url_is_shown_without_what_may_be_secret(url, shown):
    assert masked(url) == shown


def test_no_message_s_repr_has_a_token():
    resume = m.Resume("hunter2", 0)
    hello = m.Hello(auth=m.Auth("bearer", "hunter2"), resume=resume)
    assert "hunter2" not in repr([hello, m.Welcome(resume_token="hunter2")])


@pytest.mark.parametrize(
    "token",
    ["hunter2\udcff", lambda: b"hunter2\xff".decode(), lambda: int("https://a.test/?k=hunter2")],
    ids=["not UTF-8", "undecodable file", "URL in the error"],
)
async def test_a_token_that_cannot_be_had_is_not_quoted(serve, token):
    with pytest.raises(arcp.ARCPError, match="token") as refusal:
        await (await serve()).connect(token=token, reconnect=False)
    assert "hunter2" not in refusal.value.message


async def test_an_agent_s_exception_shows_its_caller_no_url_s_secret(serve):
    async def fetch(_):
        raise OSError("403 for url 'https://me:hunter2@a.test/v1?key=hunter2'")

    with pytest.raises(arcp.InternalError, match=r"a\.test/v1") as failure:
        await soon((await (await serve(fetch)).connect()).invoke("fetch"))
    assert "hunter2" not in failure.value.message


async def test_the_events_of_a_failed_tool_and_step_show_no_url_s_secret():
    runtime = arcp.Runtime()

    @runtime.tool
    async def fetch():
        raise OSError("403 for url 'https://me:hunter2@a.test/v1?key=hunter2'")

    @runtime.agent
    async def tries(_, ctx):
        with suppress(OSError):
            await ctx.call_tool("fetch", {})
        with suppress(OSError):
            await ctx.step("fetch", fetch, retry=arcp.Retry(2, delay=0))

    async with runtime.connect() as session:
        job = await session.submit("tries", lease={"tool.call": ["fetch"]})
        await soon(job.result())
        told = repr([event async for event in job.events()])
    assert told.count("a.test/v1") == 2
    assert "hunter2" not in told


@pytest.mark.parametrize(
    ("server", "remedy"),
    [
        ("tools.test/mcp?key=hunter2", "starts with http"),
        ("me:hunter2@tools.test", "starts with http"),
        ("KEY=hunter2 tools", "as env="),
        (["tools --key hunter2"], "each word"),
    ],
)
def test_an_mcp_server_that_can_be_no_program_is_refused_unquoted(server, remedy):
    with pytest.raises(arcp.InvalidRequest, match=remedy) as refusal:
        arcp.Runtime().mcp(server)
    assert "hunter2" not in refusal.value.message


def test_a_program_s_variable_of_the_wrong_type_is_not_quoted():
    with pytest.raises(arcp.InvalidRequest, match=r"must be text, not bytes$"):
        arcp.Runtime().command("it", ["true"], env={"KEY": b"hunter2"})


@pytest.mark.parametrize("url", ["http://me:hunter2@127.0.0.1", "ws://127.0.0.1:9/?t=hunter2#x"])
def test_the_conformance_suite_quotes_no_url_s_secret(capsys, url):
    with suppress(SystemExit):
        conformance(["runtime", url])
    said = "".join(capsys.readouterr())
    assert "***" in said and "hunter2" not in said
