"""`arcp.spawn`: a session over a child's stdio."""

import asyncio
import logging
import os
import sys

import pytest

import arcp
from arcp.transport import stdio
from tests.support.serving import ROOT
from tests.support.waiting import collect, soon

SCRIPT = [sys.executable, ROOT / "tests/stdio/app.py"]
COMMAND = [sys.executable, "-m", "arcp", "serve", "tests.stdio.app:runtime", "--stdio"]


def python(source):
    return [sys.executable, "-c", source]


async def test_the_command_serves_a_session_and_ends_with_it():
    async with arcp.spawn([*COMMAND, "--store", "memory"], cwd=ROOT) as session:
        pid = await soon(session.invoke("pid"))
        assert await soon(session.invoke("noisy")) == {"stdin": ""}
        text = "line\u2028separator\r\n" + "x" * 200_000
        assert await soon(session.invoke("echo", text)) == text
        assert len(await soon(session.invoke("blob", {"bytes": 5_000_000}))) == 5_000_000
        assert len(await collect((await session.submit("ticker", {"n": 2000})).events())) == 2000
        await session.submit("sleep", {"seconds": 600})
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


async def test_a_child_that_dies_fails_every_wait_with_its_status_and_last_lines():
    async with arcp.spawn(SCRIPT) as session:
        sleeper = await session.submit("sleep", {"seconds": 600})
        waits = [sleeper.result(), collect(sleeper.events()), session.invoke("die", 7)]
        errors = await soon(asyncio.gather(*waits, return_exceptions=True))
        with pytest.raises(arcp.Unavailable) as later:
            await session.invoke("echo")
    for error in (*errors, later.value):
        assert isinstance(error, arcp.Unavailable)
        assert "status 7" in error.message
        assert "last words" in error.message


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("import no_such_module", "status 1.*No module named 'no_such_module'"),
        ("print('usage: serve APP'); exit(2)", "status 2.*usage: serve APP"),
        ("import os; os.kill(os.getpid(), 9)", "status -9"),
        ("import os, time; os.close(1); time.sleep(600)", "status -9"),
        ("import subprocess; subprocess.Popen(['sh', '-c', 'cat <&3 >&2 3<&-'], pass_fds="
         "[__import__('os').dup(0)]); exit(3)", "status 3"),
    ],
    ids=["traceback", "usage", "signal", "closes stdout", "a grandchild holds the pipes"],
)  # fmt: skip
async def test_a_child_that_never_serves_is_explained(source, said, monkeypatch):
    monkeypatch.setattr(
        stdio, "CLOSE_TIMEOUT", 0.5 if "sleep" in source or "Popen" in source else 20
    )
    with pytest.raises(arcp.Unavailable, match=f"(?s){said}"):
        await soon(arcp.spawn(python(source)))


async def test_a_silent_child_is_given_up_and_killed(monkeypatch):
    links, open_child = [], stdio.open_child

    async def recording(*arguments, **options):
        links.append(await open_child(*arguments, **options))
        return links[-1]

    monkeypatch.setattr(stdio, "open_child", recording)
    with pytest.raises(arcp.Unavailable, match="did not answer"):
        await soon(arcp.spawn(["sleep", "600"], request_timeout=1))
    assert [link._process.get_returncode() for link in links] == [-9]


async def test_what_a_child_prints_among_its_frames_is_logged_and_costs_nothing(caplog):
    caplog.set_level(logging.INFO, "arcp.stdio")
    chatter = "printf 'starting \\377\\r\\n\\n'; exec \"$@\""
    async with arcp.spawn(["sh", "-c", chatter, "sh", *SCRIPT]) as session:
        assert await soon(session.invoke("echo", 1)) == 1
    assert "starting" in caplog.text
    assert "from before serving" in caplog.text


@pytest.mark.parametrize(
    ("argv", "options", "kind", "said"),
    [
        (["/no/such/program"], {}, arcp.Unavailable, "/no/such/program"),
        (["true"], {"cwd": "/no/such/place"}, arcp.Unavailable, "/no/such/place"),
        (["true", 7], {}, arcp.InvalidRequest, "int"),
        ("arcp serve", {}, arcp.InvalidRequest, "argv is a list"),
        ([], {}, arcp.InvalidRequest, "argv is a list"),
    ],
)
async def test_a_command_that_cannot_start_names_the_cause(argv, options, kind, said):
    with pytest.raises(kind, match=said):
        await arcp.spawn(argv, **options)
