"""Programs as agents."""

import asyncio
import gzip
import random
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

import arcp
from arcp import events
from arcp.runtime.agents.programs import process as command_process
from arcp.testing import ManualClock
from tests.support.waiting import collect, first, soon, until

BINARY = random.Random(0).randbytes(3_000_000)


def shell(script):
    return ["sh", "-c", script]


@pytest.fixture
def wrap(serve):
    async def connect(argv, settings=None, **options):
        runtime = arcp.Runtime(**settings or {})
        runtime.command("it", argv, **options)
        return await (await serve(runtime)).connect()

    return connect


@pytest.fixture
def short_waits(monkeypatch):
    monkeypatch.setattr(command_process, "_GRACE", 0.2)
    monkeypatch.setattr(command_process, "_LINGER", 0.2)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("input", "output"),
    [(None, ""), ("é\r\n", "é\r\n"), ({"a": [1]}, '{"a":[1]}\n'), ("€" * 500_000, "€" * 500_000)],
    ids=["nothing", "text", "json", "more than the pipes hold"],
)
async def test_the_input_is_stdin_and_stdout_is_the_result(wrap, input, output):
    assert await soon((await wrap(["cat"])).invoke("it", input)) == output


@pytest.mark.parametrize(
    "data",
    [BINARY, b"a\0b", b"text " * 100_000 + b"caf\xe9 more", b"cut \xe2\x82"],
    ids=["random", "nul", "text at first", "half a character"],
)
async def test_output_that_is_not_text_comes_back_as_its_exact_bytes(wrap, tmp_path, data):
    (tmp_path / "data").write_bytes(data)
    assert await soon((await wrap(["cat", "data"], cwd=tmp_path)).invoke("it")) == data


@pytest.mark.parametrize(
    ("content_type", "printed", "result"),
    [
        ("application/json", "[1]", [1]),
        ("text/csv", r"caf\351", "caf\ufffd"),
        ("image/png", "a", b"a"),
        ("image/png", "", b""),
    ],
)
async def test_a_content_type_decides_the_results_form(wrap, content_type, printed, result):
    session = await wrap(["printf", printed], content_type=content_type)
    assert await soon(session.invoke("it")) == result


async def test_an_artifact_is_streamed_to_stdin(wrap):
    session = await wrap(["gzip", "-1"], input_type=arcp.ArtifactRef)
    packed = await soon(session.invoke("it", await session.put_artifact(BINARY)))
    assert gzip.decompress(packed) == BINARY


async def test_a_program_need_not_read_its_input(wrap):
    assert await soon((await wrap(["echo", "done"])).invoke("it", "x" * 3_000_000)) == "done\n"


@dataclass
class Words:
    text: str
    times: int = 2


async def test_argv_may_be_a_typed_function_and_arguments_stay_arguments(wrap):
    def argv(words: Words):
        """Print."""
        return ["printf", "[%s]", words.text, words.times, Path("a/b")]

    session, text = await wrap(argv), "two words; $HOME * 'quoted'"
    assert await soon(session.invoke("it", {"text": text})) == f"[{text}][2][a/b]"
    assert session.agents[0].description == "Print."
    with pytest.raises(arcp.InvalidRequest, match="text"):
        await session.submit("it", {"times": 1})
    with pytest.raises(arcp.InvalidRequest, match="NUL"):
        await soon(session.invoke("it", {"text": "a\0"}))


async def test_argv_may_check_the_lease_and_ask(wrap):
    async def argv(name: str, ctx):
        ctx.authorize("tool.call", name)
        return ["echo", await ctx.ask("What?")]

    session = await wrap(argv)
    with pytest.raises(arcp.PermissionDenied):
        await soon(session.invoke("it", "a"))
    call = session.invoke("it", "a", lease={"tool.call": ["a"]}, on_input=lambda _: "this")
    assert await soon(call) == "this\n"


@pytest.mark.parametrize("argv", ["git log", [], ["echo", None], ["echo", ["a"]]])
def test_a_malformed_argv_is_refused_at_registration(argv):
    with pytest.raises(arcp.InvalidRequest, match="the argv of it"):
        arcp.Runtime().command("it", argv)


async def test_output_arrives_while_the_program_runs(wrap):
    job = await (await wrap(shell("echo out; echo err >&2; sleep 60"))).submit("it")
    assert (await first(job, events.ResultChunk)).data == b"out\n"
    assert (await first(job, events.Log)).message == "err"


async def test_each_line_on_stderr_is_a_log_event(wrap):
    script = r"printf 'a\r\nb\377\r50%%\n\n' >&2; head -c 2000000 /dev/zero | tr '\0' x >&2"
    job = await (await wrap(shell(script))).submit("it")
    lines = [event.message for event in await collect(job.events()) if event.kind == "log"]
    assert lines[:3] == ["a", "b\ufffd", "50%"]
    assert "".join(lines[3:]) == "x" * 2_000_000
    assert await job.result() == ""


@pytest.mark.parametrize(
    ("argv", "cwd", "cause", "status"),
    [
        (shell("echo partial; echo why >&2; exit 3"), None, "sh exited with status 3: why", 3),
        (shell("kill -9 $$"), None, "signal 9", -9),
        (["no-such-program"], None, "cannot run no-such-program: No such file", None),
        (["true"], "/no-such-directory", "cannot run true: .*/no-such-directory", None),
    ],
)
async def test_a_failure_names_its_cause(wrap, argv, cwd, cause, status):
    with pytest.raises(arcp.InternalError, match=cause) as raised:
        await soon((await wrap(argv, cwd=cwd)).invoke("it"))
    assert (raised.value.details.get("exit_status"), raised.value.retryable) == (status, False)


@pytest.mark.parametrize("inherit", [True, False])
async def test_the_program_sees_none_of_the_runtimes_secrets(monkeypatch, inherit):
    own = {"ARCP_TOKEN": "a", "MY_TOKEN": "token-of-alice", "KEY": "k" * 32, "PLAIN": "b", "GO": ""}
    for name, value in own.items():
        monkeypatch.setenv(name, value)
    runtime = arcp.Runtime(tokens={"token-of-alice": "alice"}, secret_key=b"k" * 32)
    runtime.command("env", ["env", "-0"], env={"GO": None, "NEW": "c"}, inherit_env=inherit)
    async with runtime.connect() as session:
        job = await session.submit("env")
        seen = dict(line.split("=", 1) for line in (await soon(job.result(str))).split("\0")[:-1])
    assert seen.keys() & own.keys() == ({"PLAIN"} if inherit else set())
    assert (seen["NEW"], seen["ARCP_JOB_ID"], "PATH" in seen) == ("c", job.id, True)


@pytest.mark.parametrize("trap", ["", "trap '' TERM;"], ids=["willing", "ignores SIGTERM"])
@pytest.mark.parametrize("ending", ["cancel", "max_runtime", "expires_in", "shutdown"])
async def test_the_whole_process_group_ends_with_the_job(short_waits, ending, trap):
    clock = ManualClock()
    runtime = arcp.Runtime(clock=clock)
    runtime.command("it", shell(f"{trap} sleep 60 & echo $$ $! >&2; wait"))
    limit = {ending: 30} if ending in ("max_runtime", "expires_in") else {}
    async with runtime.connect() as session:
        job = await session.submit("it", "unread" * 100_000, **limit)
        pids = [int(pid) for pid in (await first(job, events.Log)).message.split()]
        assert not any(map(has_ended, pids))
        if ending != "shutdown":
            await job.cancel() if ending == "cancel" else clock.advance(30)
            with pytest.raises((arcp.Cancelled, arcp.Timeout, arcp.LeaseExpired)):
                await soon(job.result())
            await until(lambda: all(map(has_ended, pids)))
    await until(lambda: all(map(has_ended, pids)))


async def test_a_cancelled_program_may_clean_up(wrap, tmp_path):
    script = "trap 'echo bye; touch clean; exit' TERM; echo ready >&2; while :; do sleep 0.05; done"
    job = await (await wrap(shell(script), cwd=tmp_path)).submit("it")
    await first(job, events.Log)
    await job.cancel()
    await until((tmp_path / "clean").exists)


async def test_a_cancel_at_the_very_start_leaves_no_process(wrap):
    session, before = await wrap(["sleep", "61.5"]), set(psutil.Process().children())

    async def start_and_cancel():
        await (await session.submit("it")).cancel()

    await soon(asyncio.gather(*(start_and_cancel() for _ in range(10))))
    await until(lambda: set(psutil.Process().children()) <= before)


async def test_what_a_program_leaves_running_ends_with_it(wrap, short_waits):
    pid = int(await soon((await wrap(shell("sleep 60 & echo $!"))).invoke("it")))
    await until(lambda: has_ended(pid))


async def test_a_daemon_that_holds_stdout_does_not_hold_up_the_job(wrap, short_waits):
    script = "import subprocess as s; print(s.Popen(['sleep', '60'], start_new_session=True).pid)"
    pid = int(await soon((await wrap([sys.executable, "-Wignore", "-c", script])).invoke("it")))
    assert not has_ended(pid)
    psutil.Process(pid).kill()


async def test_a_program_that_exceeds_the_result_limit_is_ended(wrap):
    session = await wrap(["yes"], {"limits": arcp.Limits(result_size=1_000_000)})
    with pytest.raises(arcp.InternalError, match="result_size"):
        await soon(session.invoke("it"))
