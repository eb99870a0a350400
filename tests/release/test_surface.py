"""This checkout offers all that each release did."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.release import records
from tests.release.comparison import losses

RELEASED = records.released()


def test_the_first_release_is_on_record():
    assert all(RELEASED["0.1.0"].values())


@pytest.mark.timeout(300)
def test_nothing_released_has_gone_or_narrowed():
    printed = subprocess.check_output(
        [sys.executable, "-m", "tests.release"], cwd=Path(__file__).parents[2], timeout=280
    )
    now = tomllib.loads(printed.decode())
    lost = [
        f"{version} {section}: {loss}"
        for version, record in RELEASED.items()
        for section, entries in record.items()
        for loss in losses(entries, now[section])
    ]
    assert not lost, "\n".join(lost)
