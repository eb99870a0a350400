"""Hooks, as they are registered."""

from collections.abc import Callable
from typing import Any, Literal

Occasion = Literal["question", "end"]


class Hooks:
    """Those of one runtime."""

    def add(self, occasion: Occasion, function: Callable[..., Any], name: str | None) -> None:
        pass
