"""A program's arguments, as a user gives them."""

import os
from collections.abc import Sequence

from arcp.errors import InvalidRequest

Argv = Sequence[str | os.PathLike[str] | int | float]


def checked(argv: object, what: str) -> list[str]:
    if isinstance(argv, str | bytes) or not isinstance(argv, Sequence) or not argv:
        raise InvalidRequest(f'{what} must be a list like ["git", "log"]; no shell splits it')
    arguments = []
    for argument in argv:
        if isinstance(argument, bool) or not isinstance(argument, str | os.PathLike | int | float):
            raise InvalidRequest(f"{what} takes text, paths and numbers, not {argument!r:.200}")
        text = os.fsdecode(argument) if isinstance(argument, os.PathLike) else f"{argument}"
        arguments.append(_passable(text, what))
    if not arguments[0]:
        raise InvalidRequest(f"{what} must begin with a program, not with empty text")
    return arguments


def directory(cwd: object, what: str) -> str:
    if not isinstance(cwd, str | bytes | os.PathLike):
        raise InvalidRequest(f"{what} must be a path, not {cwd!r:.200}")
    return _passable(os.fsdecode(cwd), what)


def stdin(input: object, what: str) -> bytes:
    if not isinstance(input, str | bytes | None):
        raise InvalidRequest(f"{what} is text or bytes, not {type(input).__name__}")
    return _encoded(input, what) if isinstance(input, str) else input or b""


def _passable(text: str, what: str) -> str:
    if b"\0" in _encoded(text, what):
        raise InvalidRequest(f"{what} cannot hold a NUL character")
    return text


def _encoded(text: str, what: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise InvalidRequest(f"{what} has a lone surrogate, which is not text") from None
