"""Which parameter of a tool gets each argument, and which the context."""

import inspect
import typing
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Unpack

from arcp.errors import InvalidRequest
from arcp.runtime.agents.signatures import annotations, parameters
from arcp.runtime.agents.signatures.namespaces import Namespace, Unresolved
from arcp.runtime.agents.signatures.parameters import CONTEXT, Parameter
from arcp.typed import routes

_SHOWN_NAMES = 10
_LONGEST_NAME = 100


@dataclass(slots=True)
class Matched:
    """The arguments of one call, as they were given."""

    named: list[tuple[Parameter, str, Any]] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)  # These are for its `**kwargs`.


class ToolSignature:
    """A type may be defined below the tool, so what is unresolved is read again at each call."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._function = function
        self._name = name
        names = Namespace(function)
        self._parameters = parameters.parameters_of(function, names)
        self._names: Namespace | None = names
        self._result: Any = Any
        self._settle()
        for one in self._arguments:
            if one.required:
                self._require_possible(one, names)

    @property
    def result_type(self) -> Any:
        self._settle()
        return self._result

    def _settle(self) -> None:
        if (names := self._names) is None:
            return
        self._parameters = declared = [
            parameters.read(one.declared, names) if one.unresolved else one
            for one in self._parameters
        ]
        fixed = [one for one in declared if not one.is_variadic]
        self.contexts = [
            one.name for one in fixed if one.name == CONTEXT or one.is_typed_as_context
        ]
        self._arguments = [one for one in fixed if one.name not in self.contexts]
        self._by_key = {one.name: one for one in self._arguments}
        self._by_key |= {alias: one for one in self._arguments for alias in one.aliases}
        self._rest = next(
            (one for one in declared if one.declared.kind is inspect.Parameter.VAR_KEYWORD), None
        )
        try:
            result = annotations.declared_result(self._function, names)
        except Unresolved:
            return
        self._result = annotations.result_type(result, names)
        if not any(one.unresolved and one.name != CONTEXT for one in declared):
            self._names = None  # It holds frames.

    def _require_possible(self, parameter: Parameter, names: Namespace) -> None:
        if parameter.unresolved is not None:
            if (missing := parameter.unresolved.missing) and names.is_lost(missing):
                self.type_of(parameter)
            return
        try:
            self.type_of(parameter)
        except InvalidRequest as error:
            if not isinstance(error.__cause__, NameError):  # A field's type may come later.
                raise

    def type_of(self, parameter: Parameter) -> Any:
        """Raises `InvalidRequest` if no argument could fit it."""
        what = f"the type of {self._name}({parameter.name}=)"
        if parameter.unresolved is not None:
            raise InvalidRequest(f"{what} cannot be resolved: {parameter.unresolved}")
        annotations.require_readable(parameter.type, what)
        return parameter.type

    @property
    def extra_type(self) -> Any:
        """The `TypedDict` of `**kwargs: Unpack[...]`. Other annotations there are often loose."""
        if self._rest is None or typing.get_origin(self._rest.type) is not Unpack:
            return Any
        (kind,) = typing.get_args(self._rest.type)
        annotations.require_readable(kind, f"the type of {self._name}(**{self._rest.name})")
        return kind

    def argument_types(self) -> dict[str, Any]:
        """By each key that a call may use."""
        self._settle()
        declared = {key: one.type for key, one in self._by_key.items()}
        if self._rest is None or typing.get_origin(self._rest.type) is not Unpack:
            return declared
        return (routes.fields_of(typing.get_args(self._rest.type)[0]) or {}) | declared

    def match(self, args: dict[str, Any]) -> Matched:
        """Raises `InvalidRequest`, which names each argument that is unknown or missing."""
        self._settle()
        matched, unknown, given = Matched(), [], set()
        for key, value in args.items():
            if (parameter := self._by_key.get(key)) is not None:
                if parameter.name in given:
                    raise self._refusal([f"{_key_of(parameter)!r} is given under two names"])
                given.add(parameter.name)
                matched.named.append((parameter, key, value))
            elif self._rest is not None and isinstance(key, str) and key not in self.contexts:
                matched.extra[key] = value
            else:
                unknown.append(key)
        missing = [
            _key_of(one) for one in self._arguments if one.required and one.name not in given
        ]
        problems = [
            f"{problem} {', '.join(repr(key)[:_LONGEST_NAME] for key in keys[:_SHOWN_NAMES])}"
            for problem, keys in (("unexpected", unknown), ("missing", missing))
            if keys
        ]
        if "self" in missing:
            problems.append("to offer a method, register that of an instance")
        if problems:
            raise self._refusal(problems)
        return matched

    def _refusal(self, problems: list[str]) -> InvalidRequest:
        takes = ", ".join(map(_key_of, self._arguments)) or "no named arguments"
        return InvalidRequest(
            f"the arguments of tool {self._name}: {'; '.join(problems)}; it takes {takes}"
        )

    def arrange(self, given: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        return parameters.arrange(self._parameters, given)


def _key_of(parameter: Parameter) -> str:
    return parameter.aliases[0] if parameter.aliases else parameter.name
