"""What a user's callable is and is called, through decorators, partials and objects."""

import dataclasses
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from inspect import Parameter
from types import FunctionType
from typing import Any, Literal

from arcp.errors import InvalidRequest

Form = Literal["coroutine", "async generator", "generator", "plain"]

VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)

_FORMS: dict[Form, Callable[[Any], bool]] = {
    "coroutine": inspect.iscoroutinefunction,
    "async generator": inspect.isasyncgenfunction,
    "generator": inspect.isgeneratorfunction,
}
_ANYTHING = inspect.signature(lambda *args, **kwargs: None)

if sys.version_info >= (3, 14):
    from annotationlib import Format

    # Otherwise one name that is not defined would hide the whole signature.
    _signature = partial(inspect.signature, annotation_format=Format.FORWARDREF)
else:
    _signature = inspect.signature


def require_callable(function: object, what: str) -> None:
    if isinstance(function, str):
        raise InvalidRequest(f"{what} is a function, not {function!r}; to name one, pass name=")
    if isinstance(function, classmethod):
        raise InvalidRequest(f"{what} cannot be an unbound classmethod; register Class.method")
    if not callable(function):  # Its repr could hold a secret.
        raise InvalidRequest(f"{what} is a function, not a {type(function).__name__}")


def layers(function: Any) -> Iterator[Any]:
    """The callable, then each one that it stands for."""
    for _ in range(100):  # `__wrapped__` can form a cycle.
        yield function
        if isinstance(function, partial):
            function = function.func
        elif hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        elif inspect.isroutine(function) or isinstance(function, type) or not callable(function):
            return
        else:
            function = function.__call__


def innermost(function: Callable[..., Any]) -> Any:
    """The function or the class in whose source the annotations stand."""
    *_, last = layers(function)
    return getattr(last, "__func__", last)


def owner_of(function: Callable[..., Any]) -> type | None:
    """The class of a bound method."""
    for layer in layers(function):
        if inspect.ismethod(layer):
            return layer.__self__ if isinstance(layer.__self__, type) else type(layer.__self__)
    return None


def name_of(function: Callable[..., Any]) -> str:
    """Its own name; for an object, its class's in snake case."""
    for layer in layers(function):
        if isinstance(name := getattr(layer, "__name__", None), str):
            return name
        if not isinstance(layer, partial):
            return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(layer).__name__).lower()
    return ""


def description_of(function: Callable[..., Any]) -> str | None:
    for layer in layers(function):
        if layer.__doc__ and layer.__doc__ != partial.__doc__ and not _has_generated_doc(layer):
            return inspect.cleandoc(layer.__doc__)
    return None


def _has_generated_doc(layer: Any) -> bool:
    """A dataclass with no docstring gets one that shows its defaults, which may be secrets."""
    kind = layer if isinstance(layer, type) else type(layer)
    return dataclasses.is_dataclass(kind) and layer.__doc__.startswith(f"{kind.__name__}(")


def form_of(function: Callable[..., Any]) -> Form:
    """A plain wrapper is taken to pass on what the function that it wraps returns."""
    forms = (form for layer in layers(function) for form, test in _FORMS.items() if test(layer))
    return next(forms, "plain")


def bound_arguments(function: Callable[..., Any]) -> list[Any]:
    """Those that partials have fixed."""
    if type(function) is FunctionType and not function.__dict__:
        return []
    return [(one.args, one.keywords) for one in layers(function) if isinstance(one, partial)]


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """That of the wrapped function, unless a wrapper cannot be called in that way."""
    if isinstance(function, partial) and not hasattr(function, "__signature__"):
        # After `update_wrapper`, `inspect` would overlook the arguments that it has fixed.
        function = partial(function.func, *function.args, **function.keywords)
    try:
        wrapped = _signature(function)
    except (TypeError, ValueError):  # Some builtins have none.
        return _ANYTHING
    for layer in layers(function):
        if not inspect.isroutine(layer) or hasattr(layer, "__signature__"):
            break
        if not hasattr(layer, "__wrapped__") or not hasattr(layer, "__code__"):
            break
        own = _signature(layer, follow_wrapped=False)
        if not any(one.kind in VARIADIC for one in own.parameters.values()):
            needed = _required(wrapped)
            if _required(own) > needed or len(own.parameters) < needed:
                return _with_first_annotation(own, wrapped)
            break
        if inspect.ismethod(layer):  # The layers below it still have their `self`.
            break
    return wrapped


def _required(signature: inspect.Signature) -> int:
    declared = signature.parameters.values()
    return sum(one.default is one.empty and one.kind not in VARIADIC for one in declared)


def _with_first_annotation(own: inspect.Signature, wrapped: inspect.Signature) -> inspect.Signature:
    """`functools.wraps` copies annotations by name, and a wrapper often renames the input."""
    mine, theirs = list(own.parameters.values()), list(wrapped.parameters.values())
    if not mine or not theirs or mine[0].name in wrapped.parameters:
        return own
    if theirs[0].name not in own.parameters:
        mine[0] = mine[0].replace(annotation=theirs[0].annotation)
    return own.replace(parameters=mine)
