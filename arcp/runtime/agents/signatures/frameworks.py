"""The LLM frameworks' own objects. None is imported, so a class is known by package and name."""

import typing
from typing import Any

from arcp.runtime.agents.signatures.parameters import Parameter
from arcp.typed import kinds

_Name = tuple[str, str]

# Each context, with the attribute in which it carries the user's own state.
_STATES = {
    ("pydantic_ai", "RunContext"): "deps",
    ("agents", "RunContextWrapper"): "context",
    ("langgraph", "ToolRuntime"): "context",
    ("langgraph", "Runtime"): "context",
}
_INJECTED = {
    *_STATES,
    ("langchain_core", "RunnableConfig"),
    ("langchain_core", "BaseCallbackManager"),
    ("langchain_core", "InjectedToolArg"),
}
_TOOLS = {("pydantic_ai", "Tool"), ("agents", "FunctionTool"), ("langchain_core", "BaseTool")}
# A framework acts on these results. It would send their plain JSON to the model as text.
_DIRECTIVES = {
    *(("pydantic_ai", name) for name in ("ToolReturn", "BinaryContent", "FileUrl")),
    *(("agents", f"ToolOutput{kind}") for kind in ("Text", "Image", "FileContent")),
    ("langchain_core", "ToolOutputMixin"),
}


def is_tool(value: object) -> bool:
    return not _TOOLS.isdisjoint(_names_of(type(value)))


def is_injected(one: Parameter, value: Any) -> bool:
    bare, notes = kinds.peel(one.type)
    marks = [note if isinstance(note, type) else type(note) for note in notes]
    classes = (type(value), typing.get_origin(bare) or bare, *marks)
    return any(not _INJECTED.isdisjoint(_names_of(cls)) for cls in classes)


def states_in(arguments: dict[str, Any]) -> list[Any]:
    """An object of a plain class is given as its attributes, which have a form to compare."""
    states = [
        getattr(value, _STATES[name], None)
        for value in arguments.values()
        for name in _STATES.keys() & _names_of(type(value))
    ]
    return [
        state if isinstance(state, dict) else getattr(state, "__dict__", state) for state in states
    ]


def directive_in(kind: Any) -> str | None:
    """The name of one that this annotation mentions."""
    if not _DIRECTIVES.isdisjoint(_names_of(cls := typing.get_origin(kind) or kind)):
        return str(cls.__name__)
    return next(filter(None, map(directive_in, typing.get_args(kind))), None)


def directive_among(value: Any) -> str | None:
    items = value if isinstance(value, list | tuple) else [value]
    return next(filter(None, map(directive_in, set(map(type, items)))), None)


def _names_of(cls: Any) -> set[_Name]:
    bases = cls.__mro__ if isinstance(cls, type) else ()
    return {(str(one.__module__).partition(".")[0], one.__name__) for one in bases}
