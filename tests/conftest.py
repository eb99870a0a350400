import asyncio
import gc
import inspect
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.heap import freeze_the_living, importing

pytest_plugins = ["tests.client.script", "tests.support.serving", "tests.support.stores"]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

LARGE_HEAP = 200_000

# With its tracing on, the A2A SDK warns when it is imported.
os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = "false"


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("ARCP_")]:
        if not name.startswith("ARCP_TEST_"):
            monkeypatch.delenv(name)


@pytest.fixture
async def no_leaked_tasks():
    yield
    for _ in range(10):  # a cancelled task needs a turn or two of the loop to end
        leaked = asyncio.all_tasks() - {asyncio.current_task()}
        # The MCP SDK's sse-starlette keeps one task for the life of a loop.
        leaked = {task for task in leaked if "_shutdown_watcher" not in repr(task)}
        if not leaked:
            break
        await asyncio.sleep(0)
    assert not leaked


def pytest_collection_modifyitems(items):
    for item in items:
        if inspect.iscoroutinefunction(getattr(item, "function", None)):
            item.fixturenames.insert(0, "no_leaked_tasks")  # first in, so last out


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with importing():
        return (yield)


@pytest.fixture(scope="module", autouse=True)
def _small_heap():
    """A runtime thaws the heap after a large value, and some tests import large libraries."""
    if len(gc.get_objects()) > LARGE_HEAP:
        freeze_the_living()


@pytest.fixture(scope="session")
def official_python():
    """The interpreter of a venv that has the official Python SDK."""
    python = os.environ.get("ARCP_TEST_OFFICIAL_PYTHON")
    if python is None:
        missing = "the official SDK: set ARCP_TEST_OFFICIAL_PYTHON"
        (pytest.fail if os.environ.get("ARCP_TEST_NO_SKIPS") else pytest.skip)(missing)
    return Path(python)


def pytest_addoption(parser):
    parser.addoption("--simulation-seeds", type=int, default=1, help="workloads to simulate")
    parser.addoption("--replay-seeds", type=int, default=4, help="agents of each kind to replay")
    parser.addoption("--value-seeds", type=int, default=2, help="sets of types to generate")
