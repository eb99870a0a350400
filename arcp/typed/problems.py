"""What is wrong with a value, and where, in the words that msgspec uses."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec

SHOWN = 10
_LONGEST_DESCRIPTION = 4096
_LONGEST_KEY = 64
_ABOUT_SHAPE = (
    "Field required",
    "Extra inputs",
    "Unexpected keyword",
    "Input should be a valid array",
    "Input should be an object",
)
_PLACED = re.compile(r"(.*) - at `(key` in `)?\$(?:\[(\d+)\])?(.*)`", re.DOTALL)

Problem = tuple[str, tuple[Any, ...]]  # This is what pydantic found wrong, and where.


class Problems(ValueError):
    """It stands in for pydantic's error, whose text quotes the input with its secrets."""

    def __init__(self, shown: list[Problem], count: int = 0) -> None:
        super().__init__(
            "; ".join(
                f"{text} - at `{'.'.join(['$', *map(str, place)])}`"
                for text, place in shown[:SHOWN]
            )
        )
        self.shown = shown
        self.count = count

    def most_telling(self) -> Problem:
        """Each member of a union complains, and those that were not meant do so about keys."""
        return max(self.shown, key=lambda one: (not one[0].startswith(_ABOUT_SHAPE), len(one[1])))


def first_errors(error: Any) -> list[dict[str, Any]]:
    """Those of a pydantic error that are shown. Its `errors()` would build every one."""
    text = error.json(include_url=False, include_context=False, include_input=False)
    shown = msgspec.json.decode(text, type=list[msgspec.Raw])[:SHOWN]
    return [msgspec.json.decode(one) for one in shown]


def describe(error: Exception) -> str:
    """It may quote the value, so a long one loses its middle."""
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    text, half = str(error), _LONGEST_DESCRIPTION // 2
    if not isinstance(error, ValueError | msgspec.DecodeError):
        text = f"checking it raised {type(error).__name__}: {text}"
    return text if len(text) <= _LONGEST_DESCRIPTION else f"{text[:half]}...{text[-half:]}"


def placed(problem: str, path: str, first: int = 0) -> str:
    """The problem of a part that stands at `path`, where its first item has that index."""
    if (found := _PLACED.fullmatch(problem)) is None:
        return f"{problem} - at `${path}`" if path else problem
    problem, in_key, index, rest = found.groups("")
    index = index and f"[{first + int(index)}]"
    return f"{problem} - at `{in_key}${path}{index}{rest}`"


def misfit(problem: object, path: str = "", first: int = 0) -> msgspec.ValidationError:
    return msgspec.ValidationError(placed(str(problem), path, first))


def depth_of(problem: object) -> int:
    found = _PLACED.fullmatch(str(problem))
    return 0 if found is None else bool(found[3]) + found[4].count(".") + found[4].count("[")


def path_of(steps: Iterable[Any]) -> str:
    return "".join(f"[{step}]" if type(step) is int else step_to(step) for step in steps)


def step_to(key: Any) -> str:
    """A key that is a number is quoted, so that it is not taken for an index."""
    text = str(key)[:_LONGEST_KEY]
    return f".{text}" if text.isidentifier() else f"[{text!r}]"
