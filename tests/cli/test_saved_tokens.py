"""A token works however it was saved, on either side."""

import asyncio
from pathlib import Path

import pytest
from arcp_conformance.cli import main as conformance

import arcp
import arcp.sync
from arcp.cli.hosting import config
from tests.support.waiting import soon

SAVED = [
    "s3cret\n",
    "\ufeffs3cret\r\n",
    "  s3cret\u00a0",
    "Bearer s3cret",
    "\ufeffbearer  s3cret\n",
]


def echo_blocking(**options):
    with arcp.sync.connect(**options) as session:
        return session.invoke("echo", 1)


@pytest.mark.parametrize("saved", SAVED, ids=ascii)
async def test_every_client_sends_the_bare_token(start, cli, monkeypatch, saved):
    served = await start(tokens={"s3cret": "alice"})
    monkeypatch.setenv("ARCP_TOKEN", saved)
    for token in (None, saved, lambda: saved):
        async with arcp.connect(token=token) as session:
            assert await soon(session.invoke("echo", 1)) == 1
        assert await soon(asyncio.to_thread(echo_blocking, token=token)) == 1
    assert (await cli("agents")).status == 0
    check = ["runtime", served.url, "--only", "job.result"]
    assert await soon(asyncio.to_thread(conformance, check)) == 0


@pytest.mark.parametrize("saved", SAVED, ids=ascii)
async def test_the_runtime_takes_its_tokens_as_saved(serve, monkeypatch, saved):
    Path("token").write_text(saved, encoding="utf-8")
    Path("arcp.toml").write_text('tokens.alice.file = "token"')
    for tokens in ({saved: "alice"}, config.load(None, {})["tokens"]):
        raw = await (await serve(tokens=tokens)).raw(hello=False)
        assert (await raw.hello("s3cret"))["type"] == "session.welcome"


async def test_another_client_may_send_a_token_just_as_the_runtime_has_it(serve):
    raw = await (await serve(tokens={"s3cret\n": "alice"})).raw(hello=False)
    assert (await raw.hello("s3cret\n"))["type"] == "session.welcome"


def test_the_variable_of_tokens_may_have_a_mark_and_a_scheme(monkeypatch):
    monkeypatch.setenv("ARCP_TOKENS", "\ufeffalice=Bearer a== bob=b\r\n")
    assert config.load(None, {})["tokens"] == {"Bearer a==": "alice", "b": "bob"}
