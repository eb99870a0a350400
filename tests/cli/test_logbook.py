"""The log of `arcp serve` holds no secret, even at debug level."""

import subprocess
import sys

import pytest

from tests.support.serving import ROOT

PROGRAM = """
import logging, sys
from arcp.cli.hosting import logbook

if sys.argv[1] == "own":
    logging.basicConfig(level="DEBUG")
    logbook.start(None, None)
else:
    logbook.start("debug", sys.argv[1])
url = "https://me:hunter2@a.test/mcp?key=hunter2"
logging.getLogger("httpx").info("HTTP Request: POST %s", url)
logging.getLogger("httpcore.http11").debug("set-cookie: hunter2")
logging.getLogger("websockets.client").debug("> TEXT hunter2")
logging.getLogger("arcp.runtime").error("job failed", exc_info=ValueError(url))
logging.getLogger("app").debug("https://a.test/?page=2")
"""


@pytest.mark.parametrize("handler", ["json", "own"])
def test_libraries_log_no_url_s_secret_and_no_frame(handler):
    command = [sys.executable, "-c", PROGRAM, handler]
    log = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60).stderr
    assert "hunter2" not in log
    assert log.count("https://***@a.test/mcp?***") == 2 and "?page=2" in log
