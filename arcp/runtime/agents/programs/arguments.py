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
        if "\0" in text:
            raise InvalidRequest(f"{what} cannot hold a NUL character")
        arguments.append(text)
    if not arguments[0]:
        raise InvalidRequest(f"{what} must begin with a program, not with empty text")
    return arguments


def directory(cwd: object, what: str) -> str | None:
    if cwd is None:
        return None
    if not isinstance(cwd, str | bytes | os.PathLike):
        raise InvalidRequest(f"{what} must be a path, not {cwd!r:.200}")
    if "\0" in (path := os.fsdecode(cwd)):
        raise InvalidRequest(f"{what} cannot hold a NUL character")
    return path
