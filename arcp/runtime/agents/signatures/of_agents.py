"""Which parameter of an agent gets the input, and which the context."""

import inspect
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from arcp.errors import InvalidRequest
from arcp.runtime.agents.signatures import annotations, callables
from arcp.runtime.agents.signatures.parameters import CONTEXT, Parameter, arrange, parameters_of

_ONE_INPUT = "put several values in one input type, such as a dataclass"


@dataclass(frozen=True, slots=True)
class Signature:
    """A callable of `(input)` or `(input, ctx)`."""

    call: Callable[[Any, Any], Any]  # It always takes both.
    input: Parameter
    takes_context: bool


def read(function: Callable[..., Any], what: str) -> Signature:
    declared = [
        one
        for one in parameters_of(function)
        if one.declared.kind is not inspect.Parameter.VAR_KEYWORD
    ]
    shape = f"{what} must take (input) or (input, ctx)"
    if not declared:
        raise InvalidRequest(f"{shape}; if it needs no input, write (input=None)")
    input, *others = declared
    contexts = [one for one in others if one.required or one.name == CONTEXT]
    contexts = contexts or [one for one in others if one.is_typed_as_context][:1]
    if _is_unbound(function, input, contexts):
        raise InvalidRequest(f"{shape}, but it is an unbound method; register that of an instance")
    if annotations.is_context(input.type):
        raise InvalidRequest(f"{shape}; its first parameter, {input.name}, is the input")
    if len(contexts) > 1:
        raise InvalidRequest(f"{shape}; {_ONE_INPUT}")
    if contexts and _is_meant_for_data(contexts[0]):
        raise InvalidRequest(
            f"{shape}, so {contexts[0].name} would get the context, though it is declared a JSON "
            f"type; {_ONE_INPUT}"
        )
    if input.unresolved is not None:
        raise InvalidRequest(f"the input type of {what} cannot be resolved: {input.unresolved}")
    return Signature(_caller(function, [input, *contexts], declared), input, bool(contexts))


def _is_unbound(function: Callable[..., Any], first: Parameter, rest: list[Parameter]) -> bool:
    path = getattr(callables.innermost(function), "__qualname__", "")
    is_method = "." in path.rpartition("<locals>.")[2] and callables.owner_of(function) is None
    has_self = is_method and first.name in ("self", "cls") and first.type is Any
    return has_self and any(one.name != CONTEXT and not one.is_typed_as_context for one in rest)


def _is_meant_for_data(parameter: Parameter) -> bool:
    """A wrong annotation does no harm where the name asks for the context, or says it is unused."""
    name, kind = parameter.name, parameter.type
    if name == CONTEXT or name.startswith("_") or parameter.is_variadic:
        return False
    if name == "context" and (typing.get_origin(kind) or kind) is dict:  # As on AWS Lambda.
        return False
    if str(getattr(kind, "__name__", "")).endswith("Context"):  # It may be a stand-in for tests.
        return False
    return annotations.is_data(kind)


def _caller(
    function: Callable[..., Any], used: list[Parameter], declared: list[Parameter]
) -> Callable[[Any, Any], Any]:
    by_position = sum(
        one is in_place and one.declared.kind is not inspect.Parameter.KEYWORD_ONLY
        for one, in_place in zip(used, declared, strict=False)
    )
    if used[-1].is_variadic:
        by_position = [one.name for one in declared].index(used[-1].name) + 1
    if by_position == len(used) and not any(one.field for one in declared[by_position:]):
        return function if len(used) == 2 else lambda input, _: function(input)
    names = [one.name for one in used]

    def call(*values: Any) -> Any:
        given = dict(zip(names, values, strict=False))
        positional, keywords = arrange(declared, given, by_position)
        return function(*positional, **keywords)

    return call
