"""Whether a surface still offers all that an earlier one did.

A fact must stay as it is, unless it is a signature, as `async def (a, *, b=1)`. A signature must
still take every call that it took, with the same meaning. A default of `...` stands for any.
"""

import ast
from dataclasses import dataclass


@dataclass(frozen=True)
class Parameter:
    name: str
    position: int | None
    by_keyword: bool
    default: str | None


@dataclass(frozen=True)
class Signature:
    is_async: bool
    parameters: list[Parameter]
    any_positional: bool
    any_keyword: bool


def losses(before, now):
    """A sentence for each thing in one section that has gone or narrowed."""
    found = []
    for name, facts in before.items():
        if name not in now:
            found.append(f"{name} is gone")
            continue
        signature = next(filter(_is_signature, now[name]), None)
        for fact in facts:
            if _is_signature(fact) and signature is not None:
                found += [f"{name}: {how}" for how in narrowings(fact, signature)]
            elif fact not in now[name]:
                found.append(f"{name} has lost {fact!r}, and has {now[name]}")
    return found


def narrowings(before, now):
    """Each way in which a call that suits the signature `before` would break under `now`."""
    old, new = _parse(before), _parse(now)
    if old.is_async != new.is_async:
        yield "is now async" if new.is_async else "is no longer async"
    if old.any_positional and not new.any_positional:
        yield "no longer takes *args"
    if old.any_keyword and not new.any_keyword:
        yield "no longer takes **kwargs"

    added = list(new.parameters)
    for parameter in old.parameters:
        heir = _heir(parameter, new)
        if heir is None:
            yield f"{parameter.name} is gone"
            continue
        if heir in added:
            added.remove(heir)
        yield from _changes(parameter, heir)

    for parameter in added:
        if parameter.default is None:
            yield f"{parameter.name} is new and required"
        elif old.any_positional and parameter.position is not None:
            yield f"{parameter.name} takes a value that went to *args"


def _heir(parameter, signature):
    """The parameter of `signature` that a caller's value for `parameter` now reaches."""
    for candidate in signature.parameters:
        if parameter.by_keyword and candidate.name == parameter.name:
            return candidate
        if not parameter.by_keyword and candidate.position == parameter.position:
            return candidate
    return None


def _changes(old, new):
    if old.by_keyword and not new.by_keyword:
        yield f"{old.name} is now positional-only"
    if old.position is not None and new.position is None:
        yield f"{old.name} is now keyword-only"
    elif old.position not in (None, new.position):
        yield f"{old.name} has moved"
    if old.default is not None and new.default is None:
        yield f"{old.name} is now required"
    elif old.default not in (None, "...", new.default):
        yield f"{old.name} defaults to {new.default}, not {old.default}"


def _is_signature(fact):
    return fact.startswith(("def (", "async def ("))


def _parse(text):
    (function,) = ast.parse(text.replace("def (", "def f(", 1) + ": pass").body
    arguments = function.args
    positional = arguments.posonlyargs + arguments.args
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    parameters = []
    for position, (argument, default) in enumerate(zip(positional, defaults, strict=True)):
        by_keyword = argument in arguments.args
        parameters.append(Parameter(argument.arg, position, by_keyword, _source(default)))
    for argument, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        parameters.append(Parameter(argument.arg, None, True, _source(default)))
    return Signature(
        is_async=isinstance(function, ast.AsyncFunctionDef),
        parameters=parameters,
        any_positional=arguments.vararg is not None,
        any_keyword=arguments.kwarg is not None,
    )


def _source(default):
    return None if default is None else ast.unparse(default)
