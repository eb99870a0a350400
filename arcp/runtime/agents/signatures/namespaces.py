"""The names that a function's postponed annotations can see."""

import inspect
import sys
import typing
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from types import FrameType
from typing import Any

from arcp.runtime.agents.signatures import callables
from arcp.typed import kinds


class Unresolved(Exception):
    """An annotation cannot be evaluated, at least for now."""

    def __init__(self, cause: Exception) -> None:
        self.missing = cause.name if isinstance(cause, NameError) else None
        remedy = (
            "; define it at the top level of the module, above the function and not under "
            "TYPE_CHECKING"
        )
        super().__init__(f"{cause}{remedy if self.missing else ''}")


class Namespace:
    """Make it while the code that defines the function still runs, since it holds those frames."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.owner = callables.owner_of(function)
        self._source = source = callables.innermost(function)
        self._path: str = getattr(source, "__qualname__", "")
        module = sys.modules.get(getattr(source, "__module__", ""))
        self._globals: dict[str, Any] = getattr(
            source, "__globals__", vars(module) if module else {}
        )
        self._frames = [
            frame
            for frame in (self._running() if "." in self._path else ())
            if self._path.startswith(f"{frame.f_code.co_qualname}.")
        ]

    def resolve(self, written: Any) -> Any:
        """One annotation as a type, whether or not the function's others can be resolved."""
        if written is inspect.Parameter.empty:
            return Any
        if isinstance(written, type):
            return written
        try:
            # With locals of its own, `typing` does not reuse what a name meant in another module.
            kind = kinds.evaluated(written, self._globals, self._locals())
            kinds.peel(kind)  # A `type` statement is evaluated only now.
        except Exception as error:  # An annotation may be any expression.
            raise Unresolved(error) from error
        return kind

    def is_lost(self, name: str) -> bool:
        """Whether `name` was local to a factory that has returned."""
        codes = (frame.f_code for frame in self._running())
        return "<locals>" in self._path and not any(
            name in code.co_names + code.co_varnames + code.co_cellvars for code in codes
        )

    def _running(self) -> Iterator[FrameType]:
        """The frames of the function's module, from the innermost."""
        frame = inspect.currentframe()
        while frame is not None:
            if frame.f_globals is self._globals:
                yield frame
            frame = frame.f_back

    def _locals(self) -> dict[str, Any]:
        """Each scope overrides those around it."""
        names: dict[str, Any] = {}
        for frame in reversed(self._frames):
            is_function = frame.f_code.co_flags & inspect.CO_OPTIMIZED
            names.update(frame.f_locals if is_function else _types_in(frame.f_locals))
        if inspect.isfunction(source := self._source):
            for name, cell in zip(
                source.__code__.co_freevars, source.__closure__ or (), strict=True
            ):
                with suppress(ValueError):  # It is not assigned yet.
                    names[name] = cell.cell_contents
        if (home := self._defining_class(names)) is not None:
            names.update({home.__name__: home} | _type_parameters(home) | _types_in(vars(home)))
        return names | _type_parameters(source)

    def _defining_class(self, names: dict[str, Any]) -> type | None:
        if isinstance(self._source, type):
            return self._source
        path = self._path.rpartition(".")[0]
        candidates = list(self.owner.__mro__) if self.owner else []
        first, *rest = path.rpartition("<locals>.")[2].split(".")
        found = names.get(first, self._globals.get(first))
        for name in rest:
            found = getattr(found, name, None)
        candidates += [found] if isinstance(found, type) else []
        return next((one for one in candidates if one.__qualname__ == path), None)


def _types_in(members: Mapping[str, Any]) -> dict[str, Any]:
    """A method named `list` or `date` must not hide that type."""
    return {
        name: member
        for name, member in members.items()
        if isinstance(member, type)
        or typing.get_origin(member) is not None
        or kinds.is_alias(member)
    }


def _type_parameters(generic: Any) -> dict[str, Any]:
    return {one.__name__: one for one in getattr(generic, "__type_params__", ())}
