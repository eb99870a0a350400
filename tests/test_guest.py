"""arcp lives in its user's process, and changes nothing there that other code shares."""

import json
import logging
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = Path(__file__).parent / "support" / "process_state.py"


def test_importing_making_and_running_change_nothing(store):
    # -P keeps the program's folder off the path, where its files could shadow a library.
    command = [sys.executable, "-P", PROGRAM, store or "memory"]
    done = subprocess.run(command, input="", capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr
    changes = json.loads(done.stdout)
    assert changes == {
        "make_runtime": [],
        "import_sync": ["atexit"],  # The hook only closes the blocking sessions that are left open.
        "import_everything": [],
        "run_runtime": [],
    }


@pytest.mark.parametrize(("logger", "heard"), [(None, False), ("arcp.websocket", True)])
async def test_websockets_is_quiet_unless_asked_by_name(serve, caplog, logger, heard):
    with caplog.at_level(logging.DEBUG, logger):
        session = await (await serve()).connect()
        await session.close()
    assert any("websocket" in record.name for record in caplog.records) == heard


async def test_no_data_frame_is_logged_even_when_asked(serve, caplog):
    with caplog.at_level(logging.DEBUG, "arcp.websocket"):
        session = await (await serve()).connect()
        await session.invoke("echo", "x" * 1000)
        await session.close()
    assert "CLOSE" in caplog.text and "TEXT" not in caplog.text
