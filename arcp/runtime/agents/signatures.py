"""What a user's callable is called, takes and returns, through decorators and partials."""

import inspect
import re
import typing
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from types import FunctionType
from typing import Any, Literal
from weakref import WeakKeyDictionary

from arcp import typed
from arcp.errors import InvalidRequest

Form = Literal["coroutine", "async generator", "generator", "plain"]

_FORMS: dict[Form, Callable[[Any], bool]] = {
    "coroutine": inspect.iscoroutinefunction,
    "async generator": inspect.isasyncgenfunction,
    "generator": inspect.isgeneratorfunction,
}


@dataclass(frozen=True, slots=True)
class Signature:
    """A callable of `(input)` or `(input, ctx)`."""

    call: Callable[[Any, Any], Any]  # It always takes both.
    input_type: Any
    takes_context: bool


def read(function: Callable[..., Any], what: str) -> Signature:
    try:
        declared = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        raise InvalidRequest(f"{what} must be a function, not {function!r}") from None
    parameters = [
        parameter
        for index, parameter in enumerate(declared)
        if parameter.kind is not parameter.VAR_KEYWORD
        and (parameter.default is parameter.empty or index == 0 or parameter.name == "ctx")
    ]
    if len(parameters) not in (1, 2):
        raise InvalidRequest(f"{what} must take (input) or (input, ctx)")
    try:
        input_type = annotation(function, parameters[0].annotation)
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise InvalidRequest(f"the input type of {what} cannot be resolved: {error}") from error
    return Signature(_caller(function, parameters, list(declared)), input_type, len(parameters) > 1)


def _caller(
    function: Callable[..., Any], used: list[inspect.Parameter], declared: list[inspect.Parameter]
) -> Callable[[Any, Any], Any]:
    names = [
        one.name if one.kind is one.KEYWORD_ONLY or declared[index] is not one else None
        for index, one in enumerate(used)
    ]
    if not any(names):
        return function if len(used) == 2 else lambda input, _: function(input)

    def call(*values: Any) -> Any:
        pairs = list(zip(names, values, strict=False))
        positional = [value for name, value in pairs if name is None]
        return function(*positional, **{name: value for name, value in pairs if name})

    return call


def _layers(function: Any) -> Iterator[Any]:
    """The callable, then each one that it stands for."""
    for _ in range(100):  # `__wrapped__` can form a cycle
        yield function
        if isinstance(function, partial):
            function = function.func
        elif hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        elif inspect.isroutine(function) or isinstance(function, type) or not callable(function):
            return
        else:
            function = function.__call__


def name_of(function: Callable[..., Any]) -> str:
    """Its own name; for an object, its class's in snake case."""
    for layer in _layers(function):
        if isinstance(name := getattr(layer, "__name__", None), str):
            return name
        if not isinstance(layer, partial):
            return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(layer).__name__).lower()
    return ""


def description_of(function: Callable[..., Any]) -> str | None:
    for layer in _layers(function):
        if layer.__doc__ and layer.__doc__ != partial.__doc__:
            return inspect.cleandoc(layer.__doc__)
    return None


def form_of(function: Callable[..., Any]) -> Form:
    """A plain wrapper is taken to pass on what the function that it wraps returns."""
    forms = (form for layer in _layers(function) for form, test in _FORMS.items() if test(layer))
    return next(forms, "plain")


def annotation(function: Callable[..., Any], written: Any) -> Any:
    """One annotation of `function` as a type, whether or not its others can be resolved."""
    if written is inspect.Parameter.empty:
        return Any
    *_, innermost = _layers(function)
    holder = type("Holder", (), {"__annotations__": {"it": written}})
    scope = getattr(innermost, "__globals__", {})
    local = _defining_scope(innermost, scope) if isinstance(written, str) else None
    return typing.get_type_hints(holder, scope, local or scope, include_extras=True)["it"]


def _defining_scope(function: Any, scope: dict[str, Any]) -> dict[str, Any] | None:
    """A postponed annotation may name a local of the function in which this one is defined."""
    outer, nested, _ = getattr(function, "__qualname__", "").rpartition(".<locals>.")
    frame = inspect.currentframe() if nested else None
    while frame is not None:
        if frame.f_code.co_qualname == outer and frame.f_globals is scope:
            return dict(frame.f_locals)
        frame = frame.f_back
    return None


def bound_arguments(function: Callable[..., Any]) -> list[Any]:
    """Those that partials have fixed."""
    if type(function) is FunctionType and not function.__dict__:
        return []
    return [(one.args, one.keywords) for one in _layers(function) if isinstance(one, partial)]


def require_readable(kind: Any, what: str) -> None:
    try:
        typed.decoder(kind)
    except (NameError, TypeError, ValueError, RuntimeError) as error:
        raise InvalidRequest(f"{what} cannot be read from JSON: {error}") from error


_return_types: WeakKeyDictionary[FunctionType, Any] = WeakKeyDictionary()


def return_type(function: Callable[..., Any]) -> Any:
    """What `function` is declared to return, or `Any` if JSON cannot be read as that."""
    if type(function) is FunctionType and (kind := _return_types.get(function)) is not None:
        return kind
    *outer, innermost = _layers(function)
    innermost = getattr(innermost, "__func__", innermost)
    # Reading an annotation costs more than all the rest of a replayed step.
    if type(innermost) is not FunctionType or any(hasattr(one, "__signature__") for one in outer):
        return _read_return_type(function)
    if innermost.__name__ == "<lambda>":
        return Any
    if (kind := _return_types.get(innermost)) is None:
        kind = _return_types[innermost] = _read_return_type(function)
    return kind


def _read_return_type(function: Callable[..., Any]) -> Any:
    try:
        kind = annotation(function, inspect.signature(function).return_annotation)
        typed.decoder(kind)
    except (NameError, AttributeError, SyntaxError, TypeError, ValueError):
        return Any
    return kind
