"""One parameter's type, default and names, which a pydantic `Field` may give."""

import inspect
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from arcp import typed
from arcp.runtime.agents.signatures import annotations, callables
from arcp.runtime.agents.signatures.namespaces import Namespace, Unresolved
from arcp.typed import kinds

CONTEXT = "ctx"  # A parameter of this name gets the context, whatever its annotation.

_SPELLS_CONTEXT = re.compile(
    r"""(?:["']|ForwardRef\(|(?:\w+\.)?(?:Optional|Annotated)\[)*"""
    r"(?P<arcp>arcp\.)?(?:sync\.)?Context\b"
)
# The other attributes of a `Field` are about its place in a model, and pydantic warns of them.
_ABOUT_THE_TYPE = ("title", "description", "examples", "discriminator", "json_schema_extra")


@dataclass(frozen=True, slots=True)
class Parameter:
    declared: inspect.Parameter
    type: Any  # It has the constraints of each `Field`, and is `Any` while it is unresolved.
    unresolved: Unresolved | None
    aliases: tuple[str, ...]
    field: Any  # This is the `Field` that gives its default, if one does.
    required: bool

    @property
    def name(self) -> str:
        return self.declared.name

    @property
    def is_variadic(self) -> bool:
        return self.declared.kind in callables.VARIADIC

    @property
    def defaults_to_none(self) -> bool:
        """Then it takes `None` whatever its type, as in `limit: int = None`."""
        if self.field is None:
            return self.declared.default is None
        return self.field.default is None and self.field.default_factory is None

    @property
    def is_typed_as_context(self) -> bool:
        if self.unresolved is None:
            return annotations.is_context(self.type)
        # It may be imported only for type checkers. An optional one could be another library's.
        spelled = _SPELLS_CONTEXT.match(str(self.declared.annotation))
        return spelled is not None and (self.required or bool(spelled["arcp"]))

    def default(self, others: dict[str, Any]) -> Any:
        """A `Field` makes a new one each time, and its factory may look at the `others`."""
        if self.field is None:
            return self.declared.default
        if getattr(self.field, "default_factory_takes_validated_data", False):
            value = self.field.default_factory(dict(others))
        else:
            value = self.field.get_default(call_default_factory=True)
        if not self.field.validate_default:
            return value
        what = f"the default of {self.name}"
        return typed.decode(typed.encoder_for(self.type)(value, what), self.type, what)


def parameters_of(function: Callable[..., Any], names: Namespace | None = None) -> list[Parameter]:
    names = names or Namespace(function)
    return [read(one, names) for one in callables.signature_of(function).parameters.values()]


def read(declared: inspect.Parameter, names: Namespace) -> Parameter:
    try:
        kind = annotations.with_self(names.resolve(declared.annotation), names.owner)
        unresolved = None
    except Unresolved as error:
        kind, unresolved = Any, error.with_traceback(None)
        error.__cause__ = error.__context__ = None  # It is kept, and must hold no frames.
    bare, metadata = kinds.peel(kind)
    has_own_default = declared.default is not declared.empty and not _is_field(declared.default)
    if _is_field(declared.default):
        metadata += (declared.default,)
    fields = [one for one in metadata if _is_field(one)]
    if fields:
        kind = Annotated[bare, *(_constraints(one) if _is_field(one) else one for one in metadata)]
    defaulting = [one for one in fields if not one.is_required() and not has_own_default]
    return Parameter(
        declared,
        kind,
        unresolved,
        aliases=tuple(alias for one in reversed(fields) for alias in _aliases(one)),
        field=defaulting[-1] if defaulting else None,
        required=not has_own_default and not defaulting,
    )


def _is_field(value: Any) -> bool:
    return kinds.is_field_info(value) and hasattr(value, "is_required")  # Pydantic 1 lacks that.


def _constraints(field: Any) -> Any:
    about = {name: value for name in _ABOUT_THE_TYPE if (value := getattr(field, name)) is not None}
    constraints = sys.modules["pydantic.fields"].Field(**about)
    constraints.metadata = list(field.metadata)
    return constraints


def _aliases(field: Any) -> list[str]:
    alias = field.validation_alias or field.alias
    return [one for one in getattr(alias, "choices", [alias]) if isinstance(one, str)]


def arrange(
    parameters: Sequence[Parameter], given: dict[str, Any], by_position: int = 0
) -> tuple[list[Any], dict[str, Any]]:
    """The arguments of a call, with the defaults that Python itself would not give.

    The first `by_position` parameters go by position, and so do those that have to.
    """
    positional, keywords = [], dict(given)
    for one in parameters:
        if one.field is not None and one.name not in keywords:
            keywords[one.name] = one.default(keywords)
    for index, one in enumerate(parameters):
        if index < by_position or one.declared.kind is inspect.Parameter.POSITIONAL_ONLY:
            positional.append(keywords.pop(one.name, one.declared.default))
    return positional, keywords
