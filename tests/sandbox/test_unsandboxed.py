"""The launcher changes nothing of how an unsandboxed command starts, on either event loop."""

import asyncio
import multiprocessing
import os
import signal
import sys
import time

import pytest

import arcp
from arcp.runtime.agents.programs import launch
from tests.support.waiting import soon


@pytest.fixture(params=["asyncio", "uvloop"])
def runner(request):
    with asyncio.Runner(loop_factory=pytest.importorskip(request.param).new_event_loop) as runner:
        yield runner


@pytest.fixture
def invoke(runner):
    async def invoke(argv, options):
        runtime = arcp.Runtime()
        runtime.command("it", argv, **options)
        async with runtime.connect() as session:
            return await soon(session.invoke("it", "input"))

    return lambda *argv, **options: runner.run(invoke(argv, options))


def program(path, text, mode=0o755):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


def test_the_environment_is_exactly_what_was_asked_for(invoke):
    odd = {"a.b-c": "", "é": "\udcff", "BASH_FUNC_f%%": "() {\n:\n}", "PYTHONHOME": "/none"}
    absent = dict.fromkeys([*os.environ, "ARCP_JOB_ID", "TRACEPARENT", "TRACESTATE"])
    seen = invoke("env", "-0", env=absent | odd | {"": "has no name"})
    assert sorted(seen.split(b"\0")[:-1]) == sorted(os.fsencode(f"{k}={v}") for k, v in odd.items())


def test_no_signal_is_ignored_for_the_launchers_sake(invoke):
    status = invoke("cat", "/proc/self/status")
    ignored = int(status.partition("SigIgn:")[2].split()[0], 16)
    assert not ignored & (1 << signal.SIGPIPE - 1 | 1 << signal.SIGXFSZ - 1)


def test_it_has_no_more_descriptors_than_when_started_directly(invoke, monkeypatch):
    launched = invoke("ls", "/proc/self/fd").split()
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    assert len(launched) == len(invoke("ls", "/proc/self/fd").split())


@pytest.mark.parametrize("sandbox", [False, True])
def test_its_streams_can_be_opened_by_name(bubblewrap, invoke, sandbox):
    script = "echo said > /dev/stderr && cat /dev/stdin > /dev/stdout"
    assert invoke("sh", "-c", script, sandbox=sandbox) == "input"


def test_the_program_is_sought_from_its_own_directory_and_path(invoke, tmp_path):
    program(tmp_path / "bin/tool", "#!/bin/sh\necho $0")
    program(tmp_path / "first/tool", "", 0o644)
    assert invoke("bin/tool", cwd=tmp_path) == "bin/tool\n"
    assert invoke("tool", cwd=tmp_path, env={"PATH": "first:bin"}) == "bin/tool\n"
    with pytest.raises(arcp.InternalError, match=r"cannot run tool: Permission denied$"):
        invoke("tool", cwd=tmp_path, env={"PATH": "first:none"})
    with pytest.raises(arcp.InternalError, match=r"cannot run true: No such .*: /missing$"):
        invoke("true", cwd="/missing")


def test_a_script_needs_no_first_line_that_names_the_shell(invoke, tmp_path):
    program(tmp_path / "bare", "echo $1")
    assert invoke("bare", "hello", env={"PATH": str(tmp_path)}) == "hello\n"
    with pytest.raises(arcp.InternalError, match=r"cannot run .*: Exec format error"):
        invoke(program(tmp_path / "binary", "\0"))


def test_arguments_may_be_as_long_as_the_system_allows(invoke):
    assert invoke("sh", "-c", "echo $#", *["x" * 100_000] * 10) == "9\n"
    with pytest.raises(arcp.InternalError, match="cannot run true: Argument list too long"):
        invoke("true", "x" * 200_000)


@pytest.mark.parametrize(("name", "frozen"), [("spy", True), ("uwsgi", False)])
def test_an_app_without_a_python_runs_commands(invoke, monkeypatch, tmp_path, name, frozen):
    monkeypatch.setattr(sys, "executable", str(program(tmp_path / name, "#!/bin/sh\nexit 1")))
    monkeypatch.setattr(sys, "frozen", frozen, raising=False)
    assert invoke("cat") == "input"


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
@pytest.mark.parametrize("moment", ["command", "note_started"])
def test_a_fork_during_the_start_keeps_no_program_waiting(invoke, monkeypatch, moment):
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[100])
    method = getattr(launch.Gate, moment)
    monkeypatch.setattr(launch.Gate, moment, lambda gate: child.start() or method(gate))
    try:
        assert invoke("cat") == "input"
    finally:
        child.kill()
        child.join()
