"""Our runtime and our client pass every check, over both transports."""

import json
import sys
import tempfile
from pathlib import Path

import pytest

from tests.conformance.documented import assert_totals_are_documented
from tests.conformance.running import OUR_DRIVER, TOKENS, announcing, judge, with_verdict
from tests.support.serving import serve_process

pytestmark = pytest.mark.timeout(300)

APP = "tests.conformance.app:runtime"
PATIENT = ("--timeout", "30")


def assert_none_failed(entries, role, transport):
    failed = with_verdict("fail", entries)
    assert not failed, json.dumps(failed, indent=1, ensure_ascii=False)
    assert_totals_are_documented(entries, "arcp", role, transport)


def reasons_for_skipping(entries):
    return {entry["reason"] for entry in with_verdict("skip", entries).values()}


async def test_our_runtime_passes_every_check_over_websocket(tmp_path):
    async with serve_process(APP, "--store", f"sqlite:///{tmp_path}/jobs.db") as process:
        entries = await judge("runtime", process.url, *TOKENS, *PATIENT)
    assert_none_failed(entries, "runtime", "WebSocket")
    assert reasons_for_skipping(entries) == set()


async def test_a_strict_runtime_passes_the_checks_of_a_childs_budget():
    async with serve_process(APP, "--strict", "--store", "memory") as process:
        entries = await judge("runtime", process.url, *TOKENS, *PATIENT, "--only", "budget.child")
    assert entries["budget.child"]["verdict"] == "pass", entries


@pytest.fixture
async def stdio_command():
    with tempfile.TemporaryDirectory() as folder:  # tmp_path can be too long for a socket
        path = f"{folder}/socket"
        command = (sys.executable, "-m", "tests.conformance.forking", "serve", path)
        async with announcing(*command):
            yield sys.executable, "-S", Path(__file__).with_name("forking.py"), "attach", path


async def test_our_runtime_passes_every_check_that_stdio_can_carry(stdio_command):
    entries = await judge("runtime", *TOKENS, *PATIENT, "--", *stdio_command)
    assert_none_failed(entries, "runtime", "stdio")
    assert reasons_for_skipping(entries) == {
        "it needs a second connection, and a stdio runtime has only one",
        "a stdio runtime may trust the process that started it",
    }


async def test_the_serve_command_puts_only_frames_on_its_stdout():
    command = (sys.executable, "-m", "arcp", "serve", APP, "--stdio", "--store", "memory")
    entries = await judge("runtime", *TOKENS, *PATIENT, "--only", "envelope.fields", "--", *command)
    assert entries["envelope.fields"]["verdict"] == "pass", entries


async def test_our_client_passes_every_check_over_websocket():
    entries = await judge("client", *PATIENT, "--jobs", "3", "--", *OUR_DRIVER)
    assert_none_failed(entries, "client", "WebSocket")
    assert reasons_for_skipping(entries) == set()


async def test_our_client_passes_every_check_that_stdio_can_carry():
    entries = await judge("client", "--stdio", *PATIENT, "--jobs", "3", "--", *OUR_DRIVER)
    assert_none_failed(entries, "client", "stdio")
    assert list(with_verdict("skip", entries)) == ["client.resume", "client.gap"]
