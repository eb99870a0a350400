"""A definition as the Python stub that a user would write for it, in public names only."""

import dataclasses
from importlib import import_module

import griffe

from tests.reference.surface import Surface, fields, is_constructed, type_of

_WIDTH = 100
_Kind = griffe.ParameterKind
_STARS = {_Kind.var_positional: "*", _Kind.var_keyword: "**"}


def stub(name: str, definition: griffe.Object, surface: Surface) -> str:
    if definition.is_class:
        return _class(name, definition, surface)
    if definition.is_function:
        return "\n".join(_function(definition, surface, indent=""))
    if definition.annotation is not None:
        return f"{definition.name}: {_type(definition.annotation, surface)}"
    if isinstance(definition.value, griffe.ExprBinOp):
        members = _type(definition.value, surface).replace(" | ", "\n    | ")
        return f"{definition.name} = (\n    {members}\n)"
    return f"{definition.name}: str"  # the version, whose value would date the page


def _class(name: str, definition: griffe.Class, surface: Surface) -> str:
    bases = [
        _type(base, surface)
        for base in definition.bases
        if not base.canonical_name.startswith("_") and base.canonical_name != "Struct"
    ]
    head = f"class {definition.name}({', '.join(bases)}):" if bases else f"class {definition.name}:"
    body = [f"    {_field(field, surface)}" for field in fields(definition)]
    constructor = definition.members.get("__init__")
    # A dataclass's fields are its constructor's arguments.
    if constructor and is_constructed(name) and "dataclass" not in definition.labels:
        if body:
            body.append("")
        body += _function(constructor, surface, indent="    ")
    return "\n".join([head, *body]) if body else f"{head} ..."


def _field(field: griffe.Attribute, surface: Surface) -> str:
    owner, annotation = field.parent, type_of(field)
    text = field.name
    if annotation is not None and "instance-attribute" not in field.labels:
        text += f": ClassVar[{_type(annotation, surface)}]"
    elif annotation is not None:
        text += f": {_type(annotation, surface)}"
    if "__init__" in owner.members and "dataclass" not in owner.labels:
        assert annotation is not None, f"{field.path} needs an annotation"
        return text  # the constructor gives it its value
    return text if field.value is None else f"{text} = {_default(field)}"


def _default(field: griffe.Attribute) -> str:
    """As it is written, unless it is computed, from a private constant or by a factory."""
    if not isinstance(field.value, griffe.ExprBinOp | griffe.ExprCall):
        written = _literal(field.value)
        return f"{int(written):_}" if written.isdecimal() else written
    owner = getattr(import_module(field.module.path), field.parent.name)
    (declared,) = (one for one in dataclasses.fields(owner) if one.name == field.name)
    if declared.default is dataclasses.MISSING:
        return repr(declared.default_factory())
    return f"{declared.default:_}"


def _function(function: griffe.Function, surface: Surface, indent: str) -> list[str]:
    lines = [
        f"{indent}@asynccontextmanager"
        for decorator in function.decorators
        if decorator.callable_path == "contextlib.asynccontextmanager"
    ]
    head = f"{indent}{'async def' if 'async' in function.labels else 'def'} {function.name}("
    tail = f") -> {_type(function.returns, surface)}: ..."
    parameters = _parameters(function, surface)
    if len(line := head + ", ".join(parameters) + tail) <= _WIDTH:
        return [*lines, line]
    return [*lines, head, *(f"{indent}    {one}," for one in parameters), indent + tail]


def _parameters(function: griffe.Function, surface: Surface) -> list[str]:
    by_kind: dict[griffe.ParameterKind, list[str]] = {kind: [] for kind in _Kind}
    for parameter in function.parameters:
        annotation = parameter.annotation
        if parameter.name == "self":
            continue
        if isinstance(annotation, griffe.ExprSubscript) and annotation.canonical_name == "Unpack":
            for option in fields(surface.find(annotation.slice)):
                text = f"{option.name}: {_type(option.annotation, surface)} = None"
                by_kind[_Kind.keyword_only].append(text)
            continue
        text = f"{_STARS.get(parameter.kind, '')}{parameter.name}: {_type(annotation, surface)}"
        if parameter.default is not None and parameter.kind not in _STARS:
            text += f" = {_literal(parameter.default)}"
        by_kind[parameter.kind].append(text)
    if by_kind[_Kind.positional_only]:
        by_kind[_Kind.positional_only].append("/")
    if by_kind[_Kind.keyword_only] and not by_kind[_Kind.var_positional]:
        by_kind[_Kind.var_positional].append("*")
    return [text for texts in by_kind.values() for text in texts]


def _type(annotation: griffe.Expr | str, surface: Surface) -> str:
    """Private aliases are written out, since users cannot import them."""
    if isinstance(annotation, str):
        return _literal(annotation)
    if not isinstance(annotation, griffe.ExprName | griffe.ExprAttribute):
        return "".join(_type(part, surface) for part in annotation.iterate(flat=False))
    found = surface.find(annotation)
    if found is None:
        return str(annotation)
    if (name := surface.name_of(found)) is not None:
        return name
    if found.is_class:  # a TypedDict whose values are all of one type
        (kind,) = {_type(field.annotation, surface) for field in fields(found)}
        return f"dict[str, {kind}]"
    if isinstance(found.value, griffe.ExprCall):  # a type variable
        return found.name
    return _type(found.value, surface)


def _literal(value: griffe.Expr | str) -> str:
    return str(value).replace("'", '"')
