"""A guarded function as a framework sees it, and which of its arguments make up a call."""

import inspect
import typing
from collections.abc import Callable
from types import GenericAlias
from typing import Any, TypeVar

from arcp.errors import InvalidRequest
from arcp.runtime.agents.signatures import annotations, callables, frameworks, parameters
from arcp.runtime.agents.signatures.namespaces import Namespace, Unresolved
from arcp.runtime.agents.signatures.parameters import CONTEXT, Parameter

F = TypeVar("F", bound=Callable[..., Any])


class GuardSignature:
    """It leaves out the job's context, and the keywords that a partial has fixed."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.name = _checked_name(function)
        self._function = function
        names = Namespace(function)
        declared = callables.signature_of(function)
        fixed = {key for _, keywords in callables.bound_arguments(function) for key in keywords}
        read = parameters.parameters_of(function, names)
        self._all = [one for one in read if one.is_variadic or one.name not in fixed]
        self.contexts = [one.name for one in self._all if _takes_our_context(one)]
        self._offered = [one for one in self._all if one.name not in self.contexts]
        self._reserved = fixed.union(self.contexts)
        self.result_type = annotations.return_type(function)
        self._signature = inspect.Signature(
            [
                one.declared.replace(annotation=_resolved(one.declared.annotation, names))
                for one in self._offered
            ],
            return_annotation=_resolved(declared.return_annotation, names),
        )

    def describe(self, wrapper: F) -> F:
        """Give `wrapper` all that a framework reads to describe the tool to a model."""
        function, signature = self._function, self._signature
        source = callables.innermost(function)
        hints = {name: one.annotation for name, one in signature.parameters.items()}
        hints["return"] = signature.return_annotation
        wrapper.__name__ = self.name
        wrapper.__qualname__ = getattr(function, "__qualname__", self.name)
        wrapper.__module__ = getattr(source, "__module__", None) or wrapper.__module__
        wrapper.__annotations__ = {
            key: it for key, it in hints.items() if it is not signature.empty
        }
        is_routine = inspect.isroutine(function)
        wrapper.__doc__ = function.__doc__ if is_routine else callables.description_of(function)
        vars(wrapper)["__wrapped__"] = function
        if self._reserved or not is_routine:
            vars(wrapper)["__signature__"] = signature
        return wrapper

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Each parameter's value, with the defaults. Raises `TypeError`, as the function would."""
        try:
            if taken := self._reserved.intersection(kwargs):
                raise TypeError(f"got an unexpected keyword argument {min(taken)!r}")
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.name}() {error}") from None
        given = dict(bound.arguments)
        bound.apply_defaults()
        for one in self._offered:
            if one.name not in given and not one.is_variadic:
                if one.required:  # Its default is a `Field` that has none.
                    raise TypeError(f"{self.name}() missing a required argument: {one.name!r}")
                bound.arguments[one.name] = one.default(given)
        return dict(bound.arguments)

    def data_in(self, bound: dict[str, Any]) -> dict[str, Any]:
        """Those of the arguments that are not a framework's own objects."""
        return {
            one.name: bound[one.name]
            for one in self._offered
            if not frameworks.is_injected(one, bound[one.name])
            and (not one.is_variadic or bound[one.name])
        }

    def require_recordable_type(self) -> None:
        """Refuse a framework's class that would come back from a record as plain JSON."""
        declared = self._signature.return_annotation
        if self.result_type is Any and (name := frameworks.directive_in(declared)):
            raise InvalidRequest(
                f"the tool {self.name} is declared to return a {name} in a form that cannot be "
                f"recorded; guard a function that returns plain data, and make the {name} of that"
            )

    def require_recordable_value(self, value: Any) -> None:
        if self.result_type is Any and (name := frameworks.directive_among(value)):
            raise InvalidRequest(
                f"the tool {self.name} returned a {name}, which would be recorded as plain JSON; "
                "declare its return type, or return plain data"
            )

    def type_of(self, name: str) -> Any:
        """That of the whole tuple or dict, for a variadic parameter."""
        one = next(one for one in self._offered if one.name == name)
        if typing.get_origin(one.type) is typing.Unpack:
            return typing.get_args(one.type)[0]
        if one.declared.kind is inspect.Parameter.VAR_KEYWORD:
            return GenericAlias(dict, (str, one.type))
        return GenericAlias(list, (one.type,)) if one.is_variadic else one.type

    def call(self, given: dict[str, Any]) -> Any:
        """`given` has what `bind` returned, and the contexts."""
        return _call(self._function, self._all, given)

    def decide(self, approve: Callable[..., bool], data: dict[str, Any]) -> bool:
        """`approve` is called as the function is, but with only the `data` among its arguments."""
        offered = [one for one in self._offered if one.is_variadic or one.name in data]
        return bool(_call(approve, offered, data))


def _call(function: Callable[..., Any], declared: list[Parameter], given: dict[str, Any]) -> Any:
    positional: list[Any] = []
    keywords: dict[str, Any] = {}
    by_position: set[object] = {inspect.Parameter.POSITIONAL_ONLY}
    if any(one.declared.kind is inspect.Parameter.VAR_POSITIONAL for one in declared):
        by_position.add(inspect.Parameter.POSITIONAL_OR_KEYWORD)
    for one in declared:
        kind = one.declared.kind
        if kind is inspect.Parameter.VAR_POSITIONAL:
            positional += given.get(one.name, ())
        elif kind is inspect.Parameter.VAR_KEYWORD:
            keywords |= given.get(one.name, {})
        elif kind in by_position:
            positional.append(given[one.name])
        else:
            keywords[one.name] = given[one.name]
    return function(*positional, **keywords)


def _checked_name(function: Any) -> str:
    if frameworks.is_tool(function):
        raise InvalidRequest(
            f"guard takes a function, not a framework's {type(function).__name__}; "
            "guard the function first, and make the tool of what guard returns"
        )
    if not callable(function):  # Its repr could hold a secret.
        if inspect.iscoroutine(function):
            function.close()
        raise InvalidRequest(f"guard takes a function, not a {type(function).__name__}")
    name = callables.name_of(function)
    if name == "<lambda>":
        raise InvalidRequest("a lambda has no name for the lease to allow; guard a def")
    if callables.form_of(function) not in ("coroutine", "plain"):
        raise InvalidRequest(f"the tool {name} is a generator; a tool returns one value")
    return name


def _takes_our_context(one: Parameter) -> bool:
    """Frameworks call theirs `ctx` too, so that name counts only with no annotation."""
    is_bare = one.name == CONTEXT and one.type is Any and one.unresolved is None
    return not one.is_variadic and (is_bare or one.is_typed_as_context)


def _resolved(written: Any, names: Namespace) -> Any:
    """A framework would look for a postponed annotation's names only among the module's."""
    if written is inspect.Parameter.empty or written is None:
        return written
    try:
        return names.resolve(written)
    except Unresolved:
        return written
