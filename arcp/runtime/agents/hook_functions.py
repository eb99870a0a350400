"""Checking a function that is to be a hook."""

import inspect
import re
from collections.abc import Callable
from typing import Any, get_args

from arcp.errors import InvalidRequest
from arcp.runtime.agents.signatures import form_of, name_of, require_callable
from arcp.runtime.agents.signatures.callables import signature_of
from arcp.runtime.core.hooks import Hook, Occasion

_NAME = re.compile(r"[\w.-]{1,128}")
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def require_occasion(occasion: object) -> None:
    if callable(occasion):
        raise InvalidRequest(
            '@runtime.on needs an occasion: write @runtime.on("question") or @runtime.on("end")'
        )
    if occasion not in get_args(Occasion):
        raise InvalidRequest(f'a hook is on "question" or on "end", not on {occasion!r}')


def define(occasion: Occasion, function: Callable[..., Any], name: str | None) -> Hook:
    require_callable(function, "a hook")
    name = name_of(function) if name is None else name
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InvalidRequest(
            f"a hook cannot be named {name!r}; pass a name= of up to 128 letters, digits, "
            "dots, dashes and underscores"
        )
    what, form = f"the {occasion} hook {name}", form_of(function)
    if form not in ("coroutine", "plain"):
        raise InvalidRequest(f"{what} is a generator, which a call would not run; drop the yield")
    signature = signature_of(function)
    takes_question = occasion == "question" and _has_place_for_question(signature)
    try:
        signature.bind(*[None] * (1 + takes_question))
    except TypeError as error:
        wanted = "(job) or (job, question)" if occasion == "question" else "(job)"
        raise InvalidRequest(f"{what} must be a function of {wanted}: {error}") from None
    return Hook(occasion, name, function, form == "coroutine", takes_question)


def _has_place_for_question(signature: inspect.Signature) -> bool:
    """A second parameter with a default may be the hook's own setting, such as `url=URL`."""
    positional = [one for one in signature.parameters.values() if one.kind in _POSITIONAL]
    if len(positional) < 2:
        return False
    second = positional[1]
    says_so = second.name == "question" or "InputRequired" in str(second.annotation)
    return second.default is second.empty or says_so
