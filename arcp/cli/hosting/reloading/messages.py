"""What a supervisor and a server tell each other, as lines of JSON on a private socket."""

import json
from typing import Any

import msgspec

from arcp.cli.hosting.reloading.stamps import Stamp

RELOAD_GRACE = 1.0  # Running jobs and steps get this long to finish at a reload.


class Orders(msgspec.Struct):
    """The first message. It holds secrets, so it is in no process's arguments or environment."""

    file: str | None
    flags: dict[str, Any]
    argv: list[str]
    scratch: str  # This private directory lasts as long as the command.


class Serve(msgspec.Struct, tag=True):
    """The previous server has ended, so the store and the port are free."""

    chosen_port: int


class Signalled(msgspec.Struct, tag=True):
    """The supervisor has got SIGINT or SIGTERM."""


class Retire(msgspec.Struct, tag=True):
    """Another server is to take this one's place."""


class Uses(msgspec.Struct, tag=True):
    """The stamp is from before the file was read, so that no save after that is missed."""

    path: str
    stamp: Stamp


class Loaded(msgspec.Struct, tag=True):
    store_notice: str | None  # The supervisor shows it once, not at each reload.


class ChosePort(msgspec.Struct, tag=True):
    """The settings ask for any port, and later servers must take this one."""

    port: int


class Failed(msgspec.Struct, tag=True):
    """The server has shown why."""

    contended: bool  # Another process holds a port or a lock that it needs.


Command = Serve | Signalled | Retire
Report = Uses | Loaded | ChosePort | Failed


def encode(message: Orders | Command | Report) -> bytes:
    # Only the standard module can write an argument or a path that is not UTF-8.
    return json.dumps(msgspec.to_builtins(message)).encode() + b"\n"


def decode(line: bytes, kind: Any) -> Any:
    return msgspec.convert(json.loads(line), kind)
