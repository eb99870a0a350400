"""`serve_stdio`, with raw lines on each kind of stdin and stdout."""

import asyncio
import json
import os
import pty
import socket
import subprocess
import sys
import tty
from contextlib import contextmanager

import pytest

from arcp import Limits
from arcp.testing import sample_runtime
from arcp.transport import stdio
from tests.support.serving import ROOT
from tests.support.waiting import TIMEOUT, soon

SCRIPT = [sys.executable, ROOT / "tests/stdio/app.py"]
PIPE = subprocess.PIPE


def line(type, **payload):
    frame = {"arcp": "1.1", "id": os.urandom(8).hex(), "type": type, "payload": payload}
    return json.dumps(frame, ensure_ascii=False).encode() + b"\n"


def submit(agent, input=None):
    return line("job.submit", agent=agent, input=input)


HELLO = line("session.hello")


def frames(output):
    return [json.loads(text) for text in output.split(b"\n") if text]


def results(found):
    return [frame["payload"]["result"] for frame in found if frame["type"] == "job.result"]


def read_to_result(stream):
    while (frame := json.loads(stream.readline()))["type"] != "job.result":
        pass
    return frame["payload"]["result"]


@contextmanager
def running(**streams):
    with subprocess.Popen(SCRIPT, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def test_frames_stay_whole_and_a_bad_line_costs_only_itself():
    inputs = ["x" * 200_000, "crlf", "a\u2028b\u2029c\x85d", "after the bad line"]
    long, crlf, separators, after = (submit("echo", input) for input in inputs)
    sent = [HELLO, long, crlf[:-1] + b"\r\n", b"\n \r\n", separators, b'{"type":"\xff"}\n', after]
    done = subprocess.run(SCRIPT, input=b"".join(sent)[:-1], capture_output=True, timeout=TIMEOUT)
    found = frames(done.stdout)
    assert sorted(results(found)) == sorted(inputs)
    (refusal,) = [frame["payload"] for frame in found if frame["type"] == "session.error"]
    assert refusal["code"] == "INVALID_REQUEST"
    assert "UTF-8" in refusal["message"]
    assert done.returncode == 0


def test_nothing_that_an_agent_prints_reaches_the_wire(tmp_path):
    (tmp_path / "in").write_bytes(HELLO + submit("noisy"))
    with (tmp_path / "in").open() as stdin:
        done = subprocess.run(SCRIPT, stdin=stdin, capture_output=True, timeout=TIMEOUT)
    types = [frame["type"] for frame in frames(done.stdout)]
    assert types == ["session.welcome", "job.accepted", "job.result"]
    assert len(frames(done.stderr)) == 6


def test_a_file_of_requests_runs_to_the_end_of_its_jobs(tmp_path):
    requests, replies = tmp_path / "in", tmp_path / "out"
    requests.write_bytes(HELLO + submit("sleep", {"seconds": 2.2}) + submit("ticker", {"n": 5000}))
    with requests.open("rb") as stdin, replies.open("wb") as stdout:
        subprocess.run(SCRIPT, stdin=stdin, stdout=stdout, timeout=TIMEOUT, check=True)
    found = frames(replies.read_bytes())
    assert [frame["event_seq"] for frame in found if "event_seq" in frame] == [*range(1, 5003)]


def test_the_null_device_is_a_session_that_ends_at_once():
    null = subprocess.DEVNULL
    done = subprocess.run(SCRIPT, stdin=null, stdout=null, stderr=PIPE, timeout=TIMEOUT)
    assert (done.returncode, done.stderr) == (0, b'{"type": "from before serving"}\n')


def test_one_socket_serves_as_both():
    ours, theirs = socket.socketpair()
    ours.settimeout(TIMEOUT)
    with ours, theirs, running(stdin=theirs, stdout=theirs) as process, ours.makefile("rb") as file:
        ours.sendall(HELLO)
        for input in ("first", "x" * 500_000):
            ours.sendall(submit("echo", input))
            assert read_to_result(file) == input
        ours.shutdown(socket.SHUT_WR)
        assert process.wait(TIMEOUT) == 0


def test_a_terminal_serves_and_stays_blocking_for_the_shell():
    keyboard, terminal = pty.openpty()
    tty.setraw(terminal)
    with (
        open(keyboard, "rb") as screen,
        open(terminal, "rb"),
        running(stdin=terminal, stdout=terminal) as process,
    ):
        os.write(keyboard, HELLO + submit("echo", "typed"))
        assert read_to_result(screen) == "typed"
        assert os.get_blocking(terminal)
        os.write(keyboard, line("session.close"))
        assert process.wait(TIMEOUT) == 0


@pytest.mark.parametrize("end", ["stdin", "stdout"])
def test_a_client_that_leaves_ends_the_runtime_though_a_job_runs(end):
    with running(stdin=PIPE, stdout=PIPE) as process:
        process.stdin.write(HELLO + submit("sleep", {"seconds": 600}) + submit("echo", 1))
        process.stdin.flush()
        assert read_to_result(process.stdout) == 1
        getattr(process, end).close()
        assert process.wait(TIMEOUT) == 0


@pytest.mark.parametrize("ending", [b"", b"\n"])
async def test_a_line_over_the_limit_closes_the_link_and_is_logged(ending, tmp_path, caplog):
    host = sample_runtime(limits=Limits(frame_size=2**20))._host
    (tmp_path / "in").write_bytes(b"x" * (2**20 + 1) + ending)
    with (tmp_path / "in").open() as stdin, (tmp_path / "out").open("w") as stdout:
        async with host.entered():
            link = await stdio.open_own(stdin.fileno(), stdout.fileno(), 2**20)
            host.accept(link)
            await soon(link.wait_closed())
            await asyncio.sleep(0)  # for the pipes to close
    assert "frame_size limit of 1048576" in caplog.text
