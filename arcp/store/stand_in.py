"""A small process that keeps up a node's heartbeat while the node's event loop is blocked.

A thread could not: a call such as a long regular expression holds the GIL. The process beats only
while the node's own heartbeat is late, the node's process exists and is not suspended, and its
loop has turned within the last minute.

This file is also that process's program, which loads `arcp` and the driver only when it first has
to beat, and costs little until then.
"""

import json
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

LONGEST_BLOCK = 62.0  # The node's last sign may come a little before a block of a minute.
TURNED = b"."  # The node's loop has had a turn.
TRIED = b"!"  # The node has tried its own heartbeat.

_BEAT = "UPDATE arcp_nodes SET seen_at = extract(epoch FROM clock_timestamp()) WHERE id = $1"
_LATE = 0.25  # This is a multiple of `node_timeout`, as is the next.
_INTERVAL = 0.1
_TIME_TO_LOAD = 4.0  # With a `node_timeout` under this, the driver is loaded at the start.
_PATIENCE = 5.0


def command() -> list[str]:
    return [sys.executable, "-I", "-S", __file__]


def orders(url: str, node: str, node_timeout: float) -> bytes:
    """The first line of its standard input, where no other user can read the password."""
    given = {
        "url": url,
        "node": node,
        "timeout": node_timeout,
        "longest": LONGEST_BLOCK,
        "pid": os.getpid(),
        "path": [str(entry) for entry in sys.path],
    }
    return json.dumps(given).encode() + b"\n"


class _Node:
    def __init__(self, pid: int) -> None:
        self.turned_at = self.tried_at = time.monotonic()
        self._pid = pid

    def listen(self) -> None:
        while signs := os.read(0, 4096):
            self.turned_at = time.monotonic()
            if TRIED in signs:
                self.tried_at = self.turned_at
        os._exit(0)

    def is_gone(self) -> bool:
        """A process that it has forked may keep the pipe open."""
        return os.name == "posix" and os.getppid() != self._pid

    def is_suspended(self) -> bool:
        if sys.platform == "linux":
            with open(f"/proc/{self._pid}/stat", "rb") as stat:
                return stat.read().rpartition(b")")[2].split()[0] in b"Tt"
        if os.name != "posix":
            return False
        with os.popen(f"ps -o stat= -p {self._pid}") as state:
            return state.read().strip().startswith("T")


def _load_heartbeat(url: str, node: str) -> Callable[[], object]:
    import asyncio

    from arcp.store import postgres_terms
    from arcp.store.postgres_dialer import Dialer

    terms = postgres_terms.read(url)
    dialer = Dialer(terms, terms.servers)

    async def beat() -> None:
        # It keeps no connection, and names no statement, which a pooler could not keep.
        connection = await dialer.connect(statement_cache_size=0)
        try:
            await connection.execute(_BEAT, node)
            await connection.close()
        finally:
            connection.terminate()

    return lambda: asyncio.run(asyncio.wait_for(beat(), _PATIENCE))


def _read_orders() -> Any:
    line = b""
    while b"\n" not in line:
        line += os.read(0, 4096) or sys.exit()
    return json.loads(line.partition(b"\n")[0])


def _main() -> None:
    given = _read_orders()
    # An editable install may be found by a hook, which this program does not run.
    sys.path[:] = [*given["path"], os.path.abspath(os.path.join(__file__, "../../.."))]
    node, timeout = _Node(given["pid"]), given["timeout"]
    threading.Thread(target=node.listen, daemon=True).start()
    beat = _load_heartbeat(given["url"], given["node"]) if timeout < _TIME_TO_LOAD else None
    while not node.is_gone():
        now = time.monotonic()
        if now - node.tried_at > _LATE * timeout and now - node.turned_at < given["longest"]:
            with suppress(Exception):  # The database may be away. The node itself reports that.
                beat = beat or _load_heartbeat(given["url"], given["node"])
                if not node.is_suspended():
                    beat()
        time.sleep(min(_INTERVAL * timeout, 1.0))


if __name__ == "__main__":
    _main()
