"""An app that runs inside a calling command. Its imports wait, so that others start quickly."""

import logging
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from arcp.client.session import Session

if TYPE_CHECKING:
    from arcp.runtime.app import Runtime


def load(app: str) -> "Runtime":
    from arcp.cli.hosting import apps, config, overrides

    with redirect_stdout(sys.stderr):
        runtime = apps.load(app, Path.cwd())
    # Without its route, a program would call a provider with the real key and no budget.
    overrides.add_routes(runtime, config.load_routes())
    return runtime


@asynccontextmanager
async def session(app: "Runtime", verbose: bool) -> AsyncIterator[Session]:
    async with AsyncExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))  # An agent's prints are not its result.
        if not verbose:  # Without a handler, Python would print an agent's traceback.
            logger, handler = logging.getLogger("arcp"), logging.StreamHandler()
            handler.addFilter(lambda record: hasattr(record, "hook"))  # No job tells of its loss.
            logger.addHandler(handler)
            stack.callback(logger.removeHandler, handler)
        else:
            from arcp.cli.hosting import logbook

            logbook.start(None, None)
        await stack.enter_async_context(app._host.entered())  # Jobs get the app's variables.
        yield await stack.enter_async_context(app.connect())
