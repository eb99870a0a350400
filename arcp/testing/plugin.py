"""The pytest plugin. Every pytest run loads it, so it imports the runtime only for a fixture."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from arcp.testing.harness import SyncHarness


@pytest.fixture
def arcp_harness() -> "Iterator[SyncHarness]":
    """A pytest fixture: `arcp_harness.connect(runtime)` is a blocking session in this process."""
    from arcp.testing.harness import SyncHarness

    with SyncHarness() as harness:
        yield harness
