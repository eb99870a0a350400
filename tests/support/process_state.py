"""A program that uses arcp step by step, and prints what each step changed in its process.

It must start in a fresh interpreter. Its argument is the store.
"""

import asyncio
import atexit
import builtins
import copyreg
import decimal
import gc
import importlib
import json
import locale
import logging
import mimetypes
import os
import pkgutil
import random
import resource
import signal
import socket
import sqlite3
import ssl
import sys
import threading
import time
import warnings
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

# What these do when they are imported is their own affair.
LIBRARIES = """
    asyncpg cryptography.hazmat.primitives.ciphers.aead httpx jwt mcp msgspec opentelemetry.trace
    prometheus_client pytest rich.console websockets.asyncio.client a2a.server.routes
"""
PATCHABLE = (asyncio, builtins, json, logging, os, socket, sqlite3, ssl, sys, threading, time)


def configured_loggers():
    loggers = {"": logging.root, **logging.root.manager.loggerDict}
    settings = {
        name: (logger.level, logger.handlers, logger.filters, logger.propagate, logger.disabled)
        for name, logger in loggers.items()
        if isinstance(logger, logging.Logger)
    }
    return {name: found for name, found in settings.items() if found != (0, [], [], True, False)}


def snapshot():
    from opentelemetry import trace
    from prometheus_client import REGISTRY

    mask = os.umask(0)
    os.umask(mask)
    state = {
        "atexit": atexit._ncallbacks(),
        "copyreg": copyreg.dispatch_table,
        "decimal": (decimal.getcontext(), decimal.DefaultContext),
        "directory": os.getcwd(),
        "environment": dict(os.environ),
        "event loop policy": asyncio.events._event_loop_policy,
        "gc": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count(), gc.callbacks),
        "import system": (sys.path, sys.meta_path, sys.path_hooks),
        "interpreter": (
            sys.getrecursionlimit(),
            sys.getswitchinterval(),
            sys.get_int_max_str_digits(),
            sys.get_asyncgen_hooks(),
            sys.gettrace(),
            sys.getprofile(),
            threading.stack_size(),
        ),
        "locale": locale.setlocale(locale.LC_ALL),
        "loggers": configured_loggers(),
        "logging": (
            logging.getLevelNamesMapping(),
            logging.getLoggerClass(),
            logging.getLogRecordFactory(),
            logging.root.manager.disable,
        ),
        "mimetypes": mimetypes.types_map,
        "open files limit": resource.getrlimit(resource.RLIMIT_NOFILE),
        "prometheus": sorted(metric.name for metric in REGISTRY.collect()),
        "random": random.getstate(),
        "signals": {number: signal.getsignal(number) for number in signal.valid_signals()},
        "socket timeout": socket.getdefaulttimeout(),
        "sqlite3": (sqlite3.adapters, sqlite3.converters),
        "standard streams": [(os.fstat(fd).st_ino, os.get_blocking(fd)) for fd in range(3)],
        "threads": sorted(thread.name for thread in threading.enumerate()),
        "tracer provider": trace.get_tracer_provider(),
        "umask": mask,
        "warnings": (warnings.filters, warnings.showwarning),
    }
    for module in PATCHABLE:
        for name, value in vars(module).items():
            if callable(value) or name.startswith("std"):
                state[f"{module.__name__}.{name}"] = id(value)
    return {name: repr(value) for name, value in state.items()}


def import_sync():
    importlib.import_module("arcp.sync")


def import_everything():
    import arcp

    for module in pkgutil.walk_packages(arcp.__path__, "arcp."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)


def make_runtime():
    import arcp

    runtime = arcp.Runtime(store=sys.argv[1], tokens={"secret": "alice"})

    @runtime.agent
    async def filing(text, ctx):
        await ctx.log(text)
        await ctx.put_artifact(Path(__file__))
        return text

    @runtime.agent
    def blocking(text):
        return text

    return runtime


def scrape(port):
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET", "/metrics", headers={"Authorization": "Bearer secret"})
        return connection.getresponse().read()


async def run_jobs():
    import arcp
    from arcp.testing import Proxy

    async with (
        asyncio.timeout(60),
        make_runtime().serve("127.0.0.1", 0) as server,
        Proxy(server.url) as proxy,
        arcp.connect(proxy.url, token="secret") as session,
    ):
        assert await session.invoke("filing", "before") == "before"
        proxy.cut()
        assert await session.invoke("blocking", "after") == "after"
        assert b"arcp_jobs_accepted_total 2" in await asyncio.to_thread(scrape, server.port)


def run_runtime():
    asyncio.run(run_jobs())
    for thread in threading.enumerate():
        if thread is not threading.current_thread():
            thread.join(10)


def main():
    for name in LIBRARIES.split():
        importlib.import_module(name)
    # The standard library sets these up at their first use, whoever makes it.
    mimetypes.init()
    asyncio.run(asyncio.sleep(0))
    changes = {}
    for step in (make_runtime, import_sync, import_everything, run_runtime):
        before = snapshot()
        step()
        after = snapshot()
        changes[step.__name__] = sorted(key for key in after if after[key] != before.get(key))
    print(json.dumps(changes))


if __name__ == "__main__":
    main()
