import asyncio
import hashlib
import json
import socket
import ssl
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import pytest
import trustme

import arcp
from arcp.testing import sample_runtime
from tests.support.waiting import soon

HOSTILE = "\x1b]0;title\x07\x1b[2J\r\x9b1m\u202e[bold]x[/]"


async def test_the_result_goes_to_stdout_and_events_to_stderr(start, cli):
    await start()
    ran = await cli("run", "ticker", '{"n": 2}')
    assert (ran.status, ran.out) == (0, '{"n":2}\n')
    assert [line.split()[1:] for line in ran.err.splitlines()] == [
        ["info", "tick", "0"],
        ["info", "tick", "1"],
    ]
    assert (await cli("run", "ticker", "--quiet")).err == ""
    assert "3/3 steps" in (await cli("run", "progress", "--verbose")).err


async def test_a_vendor_event_is_shown_as_text_or_as_json(start, cli):
    kind, body = 'x-vendor.[bold]"x"[/]', {"kind": "log", "said": HOSTILE}

    async def finder(input, ctx):
        await ctx.emit(kind, body)

    await start(finder)
    assert (await cli("run", "finder")).err == ""
    live = json.loads((await cli("run", "finder", "--json")).err)
    stored = (await cli("logs", live["job_id"], "--json")).json
    assert [(one["kind"], one["body"]) for one in (live, stored)] == [(kind, body)] * 2
    for shown in ((await cli("run", "finder", "-v")).err, (await cli("logs", live["job_id"])).out):
        _, label, rest = shown.split(maxsplit=2)
        assert (label, json.loads(rest)) == (kind, body) and rest.strip().isprintable()


async def test_text_and_bytes_come_as_they_are(start, cli):
    session = await (await start()).connect()
    assert (await cli("run", "echo", "--text", HOSTILE)).out == HOSTILE
    blob = await session.invoke("blob", {"bytes": 700_000})
    assert (await cli("run", "blob", '{"bytes": 700000}')).data == blob
    assert (await cli("run", "blob", '{"bytes": 700000}', "-o", "blob.bin")).data == b""
    assert Path("blob.bin").read_bytes() == blob
    empty = await cli("run", "blob", '{"bytes": 0}')
    assert (empty.status, empty.data) == (0, b"")


async def test_with_json_every_line_is_json(start, cli):
    async def words(input, ctx):
        await ctx.log(HOSTILE)
        await ctx.write("one ")
        await ctx.write("two")

    await start(words)
    ran = await cli("run", "words", "--json")
    assert ran.json == "one two"
    assert json.loads(ran.err)["message"] == HOSTILE
    assert ran.err.rstrip("\n").isprintable()
    failed = await cli("run", "fail", "--json")
    error = json.loads(failed.err)["error"]
    assert (failed.status, error["code"], error["job_id"][:4]) == (1, "INTERNAL_ERROR", "job_")


@pytest.mark.parametrize("kind", [arcp.InternalError, arcp.InvalidRequest, arcp.Unavailable])
async def test_a_failed_job_is_status_1_whatever_its_code(start, cli, kind):
    async def broken(input):
        raise kind(f"two\nlines {HOSTILE}")

    await start(broken)
    ran = await cli("run", "broken")
    ran.refused(kind.code, "two lines", status=1)
    assert ran.err.rstrip("\n").isprintable()


async def test_a_stream_that_fails_leaves_the_old_file(start, cli):
    async def half(input):
        yield "half"
        raise RuntimeError("no more")

    await start(half)
    Path("out.txt").write_text("old")
    (await cli("run", "half", "-o", "out.txt")).refused("no more", status=1)
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("out.txt", "old")]
    ran = await cli("run", "half")
    assert (ran.status, ran.out) == (1, "half")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["ecko"], ["did you mean echo?"]),
        (["versioned@9"], ["9"]),
        (["ticker", '{"n": "x"}'], ["$.n"]),
        (["echo", "{a: 1}"], ["double quotes"]),
        (["echo", "hello"], ["--text"]),
        (["echo", "@nowhere.json"], ["nowhere.json", "No such file"]),
        (["echo", "--lease", "fs.raed=/x"], ["did you mean fs.read?"]),
        (["echo", "--lease", "fs.read"], ["NS=GLOB"]),
        (["echo", "--budget", "5"], ["USD:5"]),
        (["echo", "--ttl", "soon"], ["--ttl", "10m"]),
        (["echo", "--expires-at", "2999-01-01T00:00"], ["offset"]),
        (["echo", "-o", "nowhere/out"], ["no directory"]),
        (["echo", "-o", "."], ["is a directory"]),
        (["echo", "[]", "--attach", "a=b"], ["JSON object"]),
        (["echo", "{}", "--attach", "in.bin"], ["whole input", "FIELD=in.bin"]),
        (["echo", "--attach", "in.bin", "--attach", "a=b"], ["whole input"]),
        (["echo", "--attach", "nowhere.bin"], ["nowhere.bin", "No such file"]),
        (["echo", "-5"], ["put -- before"]),
        (["echo", "--detach", "--app", "x.py"], ["--detach"]),
        (["echo", "--budgte", "USD:5"], ["--budget"]),
        ([], ["AGENT"]),
    ],
)
async def test_wrong_usage_is_status_2_and_starts_nothing(start, cli, arguments, words):
    await start()
    (await cli("run", *arguments)).refused(*words)
    assert (await cli("jobs", "--json")).json == []


async def test_no_runtime_and_a_wrong_token_are_status_3(start, cli, monkeypatch):
    await start(tokens={"secret": "alice"})
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"ws://127.0.0.1:{reserved.getsockname()[1]}"
        (await cli("run", "echo", "--url", url)).refused("cannot reach", status=3)
    (await cli("run", "echo", "--token", "wrong")).refused("token", status=3)
    monkeypatch.setenv("ARCP_TOKEN", "secret\r")
    assert (await cli("run", "echo", "1")).json == 1


async def test_the_terms_reach_the_job(start, cli):
    session = await (await start()).connect()
    Path("lease.json").write_text('{"tool.call": [" a "]}', encoding="utf-16")
    terms = ["--lease", "@lease.json", "--lease", "tool.call=b", "--budget", "usd:5"]
    terms += ["--expires-at", "2999-01-01 01:00+01:00", "--idempotency-key", "k", "--detach"]
    id = (await cli("run", "sleep", '{"seconds": 600}', *terms)).out.strip()
    info = await (await session.subscribe(id)).info()
    assert (info.lease["tool.call"], info.budget) == (["a", "b"], {"USD": 5})
    assert info.expires_at == datetime(2999, 1, 1, tzinfo=UTC)
    assert (await cli("run", "sleep", '{"seconds":600}', *terms, "--json")).json["id"] == id
    late = await cli("run", "sleep", '{"seconds": 600}', "--max-runtime", "10ms")
    late.refused("TIMEOUT", status=1)


async def test_an_attached_file_arrives_as_a_reference(start, cli):
    @dataclass
    class Request:
        file: arcp.ArtifactRef
        salt: str

    async def digest(request: Request, ctx):
        return hashlib.sha256(await ctx.fetch_artifact(request.file)).hexdigest() + request.salt

    await start(digest)
    Path("in.bin").write_bytes(b"\0\xff")
    ran = await cli("run", "digest", '{"salt": "!"}', "--attach", "file=in.bin")
    assert ran.out == hashlib.sha256(b"\0\xff").hexdigest() + "!"


async def test_an_attached_file_can_be_the_whole_input(start, cli):
    async def backwards(file: arcp.ArtifactRef, ctx):
        yield (await ctx.fetch_artifact(file))[::-1]

    await start(backwards)
    Path("in.bin").write_bytes(b"\0\xff")
    assert (await cli("run", "backwards", "--attach", "in.bin", "-o", "out.bin")).status == 0
    assert Path("out.bin").read_bytes() == b"\xff\0"


async def test_a_negative_number_follows_two_dashes(start, cli):
    await start()
    assert (await cli("run", "echo", "--", "-5")).json == -5


@pytest.mark.parametrize("answers", [[], ["--answer", "late"]])
async def test_a_result_outlives_a_closed_question_and_no_retention(start, cli, answers):
    async def impatient(input, ctx):
        asking = asyncio.create_task(ctx.ask("Well?"))
        await asyncio.sleep(0)
        asking.cancel()
        return ["went on"]

    await start(impatient)
    ran = await cli("run", "impatient", "--ttl", "0", "--json", *answers)
    assert "Well?" in ran.err
    assert ran.json == ["went on"]


@pytest.mark.parametrize(
    ("kind", "typed", "value"),
    [
        (str, "42", "42"),
        (str | None, "null", "null"),
        (int, "42", 42),
        (bool, "Yes", True),
        (bool, "n", False),
        (bool, "false", False),
        (Literal["1", "b"], "1", "1"),
        (list[int], "[1, 2]", [1, 2]),
    ],
)
async def test_an_answer_is_read_as_the_question_needs(start, cli, kind, typed, value):
    async def asks(input, ctx):
        return [await ctx.ask("Well?", kind)]

    await start(asks)
    assert (await cli("run", "asks", "--answer", typed)).json == [value]


async def test_an_answer_that_does_not_fit_cancels_the_job(start, cli):
    async def asks(input, ctx):
        return await ctx.ask("Deploy?", bool)

    await start(asks)
    (await cli("run", "asks", "--answer", "maybe")).refused("Deploy?", "yes or no")
    assert (await cli("show", "last", "--json")).json["status"] == "cancelled"


async def test_an_embedded_app_needs_no_server_and_its_prints_are_not_the_result(cli):
    Path("app.py").write_text(
        "import arcp\nmine = arcp.Runtime()\nprint('loaded')\n"
        "@mine.agent\nasync def double(n: int):\n    print('working')\n    return 2 * n\n"
    )
    ran = await cli("run", "double", "21", "--app", "app.py")
    assert (ran.out, ran.err.split()) == ("42\n", ["loaded", "working"])
    assert not Path(".arcp").exists()


async def test_an_embedded_job_does_not_wait_for_an_answer_that_cannot_come(cli):
    (await cli("run", "ask", "--app", "arcp.testing:runtime")).refused("--answer")


async def test_a_private_authority_can_be_trusted(stack, cli):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path("ca.pem")
    server = await stack.enter_async_context(sample_runtime().serve("127.0.0.1", 0, context))
    (await cli("run", "echo", "--url", server.url)).refused("certificate", status=3)
    assert (await cli("run", "echo", "1", "--url", server.url, "--ca", "ca.pem")).json == 1


async def test_a_higher_priority_starts_first(start, cli):
    release, order = asyncio.Event(), []

    async def work(input):
        await release.wait()
        order.append(input)

    session = await (await start(work, max_running=1)).connect()
    await session.submit("work", "running")
    ids = [
        (await cli("run", "work", "--text", name, "--detach", *flags)).out.strip()
        for name, flags in {
            "low": ("--priority", "-1"),
            "plain": (),
            "high": ("--priority=5",),
        }.items()
    ]
    release.set()
    await soon((await session.subscribe(ids[0])).result())
    assert order == ["running", "high", "plain", "low"]
    (await cli("run", "work", "--priority", "high")).refused("--priority", "whole number")
