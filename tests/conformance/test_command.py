"""Reports, exit statuses, and peers that cannot be judged."""

import asyncio
import json
import os
import re
import signal
import socket
import sys
from xml.etree import ElementTree

import pytest
from arcp_conformance.check import Check, Level
from arcp_conformance.cli import main
from arcp_conformance.client.checks import CLIENT_CHECKS
from arcp_conformance.runner import run_check
from arcp_conformance.runtime.checks import RUNTIME_CHECKS
from arcp_conformance.runtime.target import RuntimeTarget
from markdown_it import MarkdownIt
from websockets.asyncio.server import serve as serve_websocket

import arcp
from tests.conformance.app import TOKEN, make_runtime
from tests.conformance.mangling import Rule, mangling_proxy, put
from tests.conformance.running import suite
from tests.support.waiting import soon

# With no second token, these pass, fail and are skipped against `broken`.
THREE = ("--only", "job.result", "--only", "job.unknown-agent", "--only", "list.other-principal")
SECTIONS = next(list(check.sections) for check in RUNTIME_CHECKS if check.id == "job.result")
HOSTILE = "\x1b[2J <&> \x00 \ud800 é"


@pytest.fixture
def run(capsys):
    """The command in a thread, since this loop serves its peer. Gives status, stdout, stderr."""

    async def run(*arguments):
        status = await soon(asyncio.to_thread(main, [str(word) for word in arguments]), 100)
        return status, *capsys.readouterr()

    return run


@pytest.fixture
async def mangled(serve, stack):
    url = (await serve(make_runtime())).url

    async def start(*rules):
        return "runtime", await stack.enter_async_context(mangling_proxy(url, rules))

    return start


@pytest.fixture
async def broken(mangled):
    return *await mangled(put("session.error", "payload/code", HOSTILE)), "--token", TOKEN


async def test_a_run_without_a_failure_exits_0(run, broken, monkeypatch):
    monkeypatch.setenv("ARCP_TOKEN", TOKEN)
    status, out, err = await run(*broken[:2], *THREE, "--skip", "job.unknown-*")
    assert (status, err) == (0, "")
    assert f"runtime arcp {arcp.__version__} over WebSocket: 1 passed, 0 failed, 1 skipped" in out


async def test_the_text_report_shows_what_was_expected_what_came_and_the_frames(run, broken):
    status, out, _ = await run(*broken, *THREE)
    assert status == 1
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert lines[0].startswith("PASS MUST job.result ")
    assert lines[0].endswith(f"({', '.join(SECTIONS)})")
    assert "skipped: it needs a second principal: give --other-token" in lines
    assert "expected: the error AGENT_NOT_AVAILABLE" in lines
    assert r"came: session.error \x1b[2J <&> \x00 \ud800 é" in "\n".join(lines)
    assert any("#1 >" in line and "no-such-agent" in line for line in lines)
    assert any("#1 <" in line and "session.error" in line for line in lines)


async def test_a_long_run_of_log_events_is_shown_by_its_two_ends(run, mangled):
    peer = await mangled(put("job.result", "payload/final_status", "unheard-of"))
    _, out, _ = await run(*peer, "--token", TOKEN, "--only", "events.order")
    shown = re.findall(r"job\.submit|tick \d+|\(\d+ more log events\)|job\.result\"", out)
    first, last = ([f"tick {n}" for n in numbers] for numbers in (range(5), range(25, 30)))
    assert shown == ["job.submit", *first, "(20 more log events)", *last, 'job.result"']


async def test_the_json_report_has_each_verdict_with_its_evidence(run, broken):
    status, out, _ = await run(*broken, *THREE, "--format", "json")
    report = json.loads(out)
    assert (status, report["totals"]) == (1, {"pass": 1, "fail": 1, "skip": 1})
    passed, failed, skipped = report["checks"]
    assert (passed["level"], passed["sections"]) == ("MUST", SECTIONS)
    assert failed["expected"] == "the error AGENT_NOT_AVAILABLE"
    assert HOSTILE in failed["came"]
    assert "session.hello" in failed["frames"][0]
    assert "--other-token" in skipped["reason"]


async def test_the_markdown_report_has_the_failures_and_the_skips(run, broken):
    status, out, _ = await run(*broken, *THREE, "--format", "markdown")
    assert status == 1
    lines = out.splitlines()
    assert lines[0] == f"# arcp {arcp.__version__} as a runtime, over WebSocket"
    assert lines[2].endswith(": 1 passed, 1 failed, 1 skipped.")
    assert [line for line in lines if line.startswith("###")] == ["### `job.unknown-agent`"]
    assert "- Expected: the error AGENT_NOT_AVAILABLE" in lines
    assert lines[-1] == "- `list.other-principal`: it needs a second principal: give --other-token"


async def test_a_peer_cannot_put_markup_in_the_markdown_report(run, mangled):
    markup = "<b>x</b> [a](b) *c* _d_ __e__ `f` &lt; ~~g~~ \\"
    peer = await mangled(put("session.error", "payload/code", f"{markup}\n# h \x1b"))
    _, out, _ = await run(*peer, "--token", TOKEN, *THREE, "--format", "markdown")
    blocks = MarkdownIt("commonmark").enable("strikethrough").parse(out)
    (came,) = [block for block in blocks if block.content.startswith("Came: ")]
    (text,) = came.children
    assert text.content.startswith(rf"Came: session.error {markup} # h \x1b")


async def test_the_junit_report_goes_to_a_file_and_the_text_to_stdout(run, broken, tmp_path):
    status, out, _ = await run(*broken, *THREE, "--format", "junit", "--output", tmp_path / "r.xml")
    assert status == 1
    assert "1 passed, 1 failed, 1 skipped" in out
    (report,) = ElementTree.parse(tmp_path / "r.xml").getroot()
    assert [report.get(count) for count in ("tests", "failures", "skipped")] == ["3", "1", "1"]
    assert {case.get("name"): [child.tag for child in case] for case in report} == {
        "job.result": [],
        "job.unknown-agent": ["failure"],
        "list.other-principal": ["skipped"],
    }
    assert "no-such-agent" in report.find("testcase/failure").text


@pytest.fixture
async def traceless(mangled):
    """A runtime that breaks a rule of v1.0 alone, with the options for that check and another."""
    peer = await mangled(put("job.accepted", "payload/trace_id", "none"))
    return *peer, "--token", TOKEN, "--only", "trace.generated", "--only", "job.unknown-agent"


@pytest.fixture
async def twice_broken(mangled, traceless):
    """The same, on a runtime that also breaks a rule that both texts have."""
    rules = put("job.accepted", "payload/trace_id", "none"), put("session.error", "payload/code", 7)
    return *await mangled(*rules), *traceless[2:]


@pytest.mark.parametrize(
    ("choice", "expected"),
    [("", 1), ("--spec v1.1", 0), ("--spec v1.0", 1), ("--spec v1.1 --spec v1.0", 1)],
)
async def test_the_exit_status_goes_by_the_chosen_texts(run, traceless, choice, expected):
    assert (await run(*traceless, *choice.split()))[0] == expected


@pytest.mark.parametrize("format", ["text", "markdown"])
async def test_a_readable_report_has_the_failures_of_each_text_apart(run, twice_broken, format):
    _, out, _ = await run(*twice_broken, "--format", format)
    _, newer, older = out.split("Failures that rest on ")
    assert re.findall(r"\A.*|job\.unknown-agent|trace\.gen", newer) == ["v1.1", "job.unknown-agent"]
    assert re.findall(r"\A.*|job\.unknown-agent|trace\.gen", older) == ["v1.0 only", "trace.gen"]
    assert re.search(r"v1\.1:? +0 passed, 1 failed.*\n.*v1\.0 only:? +0 passed, 1 failed", out)


async def test_the_json_report_counts_each_text_apart(run, twice_broken):
    report = json.loads((await run(*twice_broken, "--format", "json"))[1])
    assert [entry["basis"] for entry in report["checks"]] == ["v1.1", "v1.0"]
    one_failure = {"pass": 0, "fail": 1, "skip": 0}
    assert report["totals_by_basis"] == {"v1.1": one_failure, "v1.0": one_failure}


async def test_a_junit_failure_has_its_text_as_its_type(run, twice_broken):
    _, out, _ = await run(*twice_broken, "--format", "junit")
    newer, older = ElementTree.fromstring(out).iter("failure")
    assert (newer.get("type"), older.get("type")) == ("v1.1", "v1.0")
    assert older.get("message").endswith("(v1.0 only)")


def test_list_marks_the_checks_that_v1_1_does_not_have(capsys):
    def listed(*choice):
        assert main(["list", *choice]) == 0
        return set(capsys.readouterr().out.splitlines())

    older = listed("--spec", "v1.0") - listed("--spec", "v1.1")
    assert older == {line for line in listed() if "  v1.0 only  " in line} != set()
    assert listed("--spec", "none") == listed("--level", "robust")


async def test_a_report_that_cannot_be_written_is_still_printed(run, broken, tmp_path):
    status, out, err = await run(*broken, *THREE, "--output", tmp_path / "missing" / "report")
    assert status == 2
    assert "1 failed" in out
    assert "cannot write" in err


async def test_a_report_holds_no_token_and_no_credential(run, mangled):
    def adds_a_credential(frame, hop):
        credentials = [{"value": f"sk-private-{len(hop.seen)}"}]
        return [frame | {"payload": {"credentials": credentials} | frame["payload"]}]

    peer = await mangled(
        put("session.hello", "payload/auth/token", TOKEN),
        put("session.welcome", "payload/resume_token", "rt-private"),
        Rule("job.accepted", adds_a_credential),
    )
    only = ("--only", "idempotency.same-acceptance")
    status, out, _ = await run(*peer, "--token", "bearer-private", *only)
    assert status == 1
    assert all(f'"{name}": "<secret ' in out for name in ("token", "resume_token", "value"))
    assert "private" not in out


async def test_a_feature_that_is_not_advertised_is_skipped_never_passed(run, mangled):
    peer = await mangled(put("session.welcome", "payload/capabilities/features", []))
    needing = ["heartbeat", "ack", "list", "subscribe", "expiry", "budget", "credentials"]
    needing += ["stream", "version", "retention"]
    only = [word for topic in needing for word in ("--only", f"{topic}.*")]
    status, out, err = await run(
        *peer, "--token", TOKEN, "--other-token", "other", *only, "--format", "json"
    )
    assert status == 3
    assert "every check was skipped" in err
    assert all("does not advertise" in entry["reason"] for entry in json.loads(out)["checks"])


async def test_a_missing_sample_agent_skips_its_checks(run, serve):
    served = await serve(arcp.Runtime())
    _, out, _ = await run("runtime", served.url, "--only", "job.result")
    assert "skipped: the runtime does not host the sample agent echo" in out


async def test_a_timer_that_is_too_long_to_sit_out_skips_its_checks(run, serve):
    _, out, _ = await run("runtime", (await serve()).url, "--only", "resume.expired")
    assert "skipped: resume_window_sec is 600: set it to 10 or less" in out


async def test_a_frame_of_an_unforeseen_shape_costs_one_verdict(run, mangled):
    peer = await mangled(put("session.jobs", "payload/jobs", [7]))
    only = ("--only", "list.entries", "--only", "job.result")
    status, out, _ = await run(*peer, "--token", TOKEN, *only)
    assert status == 1
    assert "1 passed, 1 failed" in out


async def test_a_check_that_never_ends_fails_at_its_timeout():
    check = Check("endless", Level.ROBUST, (), lambda bench: asyncio.Event().wait(), False)
    result = await soon(run_check(check, RuntimeTarget("ws://127.0.0.1", None, None, 0.01)))
    assert (result.verdict, result.came) == ("fail", "its timeout")


async def test_a_refused_token_exits_3(run, broken):
    status, out, err = await run(*broken, "--token", "wrong")
    assert (status, out) == (3, "")
    assert "\x1b" not in err
    assert "no session with the runtime" in err


async def test_a_closed_port_exits_3(run):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        url = f"ws://127.0.0.1:{bound.getsockname()[1]}/arcp"
        status, _, err = await run("runtime", url)
    assert status == 3
    assert url in err


@pytest.fixture
async def silent():
    """A WebSocket server that says nothing, with `url` and the event `dialled` set on it."""

    async def listen(connection):
        server.dialled.set()
        await connection.wait_closed()

    async with serve_websocket(listen, "127.0.0.1", 0) as server:
        server.dialled = asyncio.Event()
        server.url = f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}/arcp"
        yield server


async def test_a_silent_runtime_exits_3(run, silent):
    status, _, err = await run("runtime", silent.url, "--timeout", "0.3")
    assert status == 3
    assert "no session with the runtime" in err


async def test_an_interrupt_exits_130(silent):
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "arcp_conformance", "runtime", silent.url),
        stderr=asyncio.subprocess.PIPE,
        # A shell's background job, as a test run may be, starts with the signal ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    await soon(silent.dialled.wait())
    process.send_signal(signal.SIGINT)
    _, err = await soon(process.communicate())
    assert (process.returncode, err) == (130, b"arcp-conformance: interrupted\n")


@pytest.mark.parametrize("role", ["runtime", "client"])
@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["/no/such/program"], "No such file"),
        ([sys.executable, "-S", "-c", "raise SystemExit('no licence')"], "stderr: no licence"),
    ],
)
async def test_a_command_that_does_not_start_exits_3_with_the_cause(run, role, command, cause):
    status, _, err = await run(role, "--", *command)
    assert status == 3
    assert cause in err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("runtime", "either a URL or a command"),
        ("runtime ws://127.0.0.1 -- program", "either a URL or a command"),
        ("runtime http://127.0.0.1", "not a ws:// or wss:// URL"),
        ("runtime ws://127.0.0.1 --token a --other-token a", "another principal"),
        ("runtime ws://127.0.0.1 --timeout nan", "not a positive number"),
        ("runtime ws://127.0.0.1 --jobs 0", "not a positive whole number"),
        ("runtime ws://127.0.0.1 --only client.*", "no check matches"),
        ("client", "the driver's command"),
        ("list --only job.result --level robust", "no check to run"),
    ],
)
def test_wrong_usage_exits_2_with_the_cause(capsys, arguments, cause):
    with pytest.raises(SystemExit) as stopped:
        main(arguments.split())
    assert stopped.value.code == 2
    assert cause in capsys.readouterr().err


async def test_list_prints_every_check_even_to_an_ascii_terminal():
    done = await suite("list", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert done.returncode == 0
    assert [line.split()[:2] for line in done.stdout.splitlines()] == [
        [check.level, check.id] for check in [*RUNTIME_CHECKS, *CLIENT_CHECKS]
    ]
