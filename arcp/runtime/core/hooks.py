"""Hooks, as they are registered."""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal

from arcp.errors import InvalidRequest

Occasion = Literal["question", "end"]


@dataclass(frozen=True, slots=True)
class Hook:
    occasion: Occasion
    name: str
    function: Callable[..., Any]
    is_async: bool
    takes_question: bool

    @property
    def key(self) -> str:
        """The store knows it by this. It is a stored format."""
        return f"{self.occasion}:{self.name}"


def split(key: str) -> tuple[str, str]:
    """A hook's occasion and name."""
    occasion, _, name = key.partition(":")
    return occasion, name


def describe(key: str) -> str:
    return "the {} hook {}".format(*split(key))


def owed(count: int) -> str:
    return f"{count} owed call{'' if count == 1 else 's'}"


class Hooks:
    """Those of one runtime."""

    def __init__(self) -> None:
        self._hooks: dict[str, Hook] = {}

    def __iter__(self) -> Iterator[Hook]:
        return iter(self._hooks.values())

    def add(self, hook: Hook) -> None:
        if hook.key in self._hooks:
            raise InvalidRequest(
                f"{describe(hook.key)} is registered already; give this one another name="
            )
        self._hooks[hook.key] = hook


# While a hook is called, this has the hooks of its runtime.
calling: ContextVar[Hooks | None] = ContextVar("arcp.hooks", default=None)
