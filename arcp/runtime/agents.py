"""The agents that a runtime offers, by name and version (§7.5)."""

import inspect
import re
import typing
from collections.abc import Awaitable, Callable, Iterable
from contextlib import aclosing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from arcp import typed
from arcp.errors import AgentNotAvailable, AgentVersionNotAvailable, InvalidRequest
from arcp.values import AgentInfo

if TYPE_CHECKING:
    from arcp.runtime.jobs.context import Context

_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,127}")
_VERSION = re.compile(r"[a-zA-Z0-9.+_-]{1,128}")

Run = Callable[[Any, "Context"], Awaitable[Any]]


class Offer(Struct, frozen=True, omit_defaults=True):
    """What a node tells the others of an agent. This is a stored format."""

    name: str
    version: str
    default: bool = False
    retries: int = 0
    description: str | None = None
    input_schema: dict[str, Any] | None = None
    output_schema: dict[str, Any] | None = None

    @property
    def id(self) -> str:
        return f"{self.name}@{self.version}"


@dataclass(frozen=True, slots=True)
class Agent:
    offer: Offer
    run: Run
    input_type: Any

    def read_input(self, data: bytes) -> Any:
        what = f"the input of {self.offer.name}"
        try:
            return typed.decode(data, self.input_type, what)
        except InvalidRequest:
            if data != b"null":
                raise
        return typed.decode(b"{}", self.input_type, what)  # no input: every field's default


def define(
    function: Callable[..., Any], *, name: str | None, version: str, default: bool, retries: int
) -> Agent:
    name = name or getattr(function, "__name__", "")
    if not _NAME.fullmatch(name):
        raise InvalidRequest(
            f"{name!r} cannot name an agent: pass name= with lower-case letters, digits and ._-"
        )
    if not isinstance(version, str) or not _VERSION.fullmatch(version):
        raise InvalidRequest(f'the version of {name} is text like "1.2.0", not {version!r}')
    if type(retries) is not int or retries < 0:
        raise InvalidRequest(f"the retries of {name} must be 0 or more, not {retries!r}")
    parameters = [
        parameter
        for index, parameter in enumerate(inspect.signature(function).parameters.values())
        if parameter.kind is not parameter.VAR_KEYWORD
        and (parameter.default is parameter.empty or index == 0 or parameter.name == "ctx")
    ]
    if len(parameters) not in (1, 2):
        raise InvalidRequest(f"the agent {name} must take (input) or (input, ctx)")
    try:
        input_type = annotation(function, parameters[0].annotation)
        typed.decoder(input_type)
        input_schema = typed.schema(input_type)
    except (NameError, TypeError) as error:
        raise InvalidRequest(f"the input type of {name} cannot be used: {error}") from error
    offer = Offer(
        name, version, default, retries, inspect.getdoc(function), input_schema, _output(function)
    )
    return Agent(offer, _runner(function, takes_context=len(parameters) == 2), input_type)


def annotation(function: Callable[..., Any], written: Any) -> Any:
    """One annotation of `function` as a type, whether or not its others can be resolved."""
    if written is inspect.Parameter.empty:
        return Any
    holder = type("Holder", (), {"__annotations__": {"it": written}})
    scope = getattr(inspect.unwrap(getattr(function, "func", function)), "__globals__", {})
    return typing.get_type_hints(holder, scope, scope, include_extras=True)["it"]


def return_type(function: Callable[..., Any]) -> Any:
    """What `function` is declared to return, or `Any` if JSON cannot be read as that."""
    try:
        kind = annotation(function, inspect.signature(function).return_annotation)
        typed.decoder(kind)
    except (NameError, TypeError, ValueError):
        return Any
    return kind


def _output(function: Callable[..., Any]) -> dict[str, Any] | None:
    if inspect.isasyncgenfunction(function) or inspect.isgeneratorfunction(function):
        return None
    try:
        return typed.schema(return_type(function))
    except TypeError:
        return None


def _runner(function: Callable[..., Any], *, takes_context: bool) -> Run:
    call: Callable[[Any, Any], Any] = (
        function if takes_context else lambda input, _: function(input)
    )
    forms = (function, type(function).__call__)
    if any(map(inspect.iscoroutinefunction, forms)):
        return call
    if not any(map(inspect.isasyncgenfunction, forms)):
        from arcp.runtime.jobs import threads

        return threads.runner(call)

    async def stream(input: Any, ctx: "Context") -> None:
        async with aclosing(call(input, ctx)) as pieces:
            async for piece in pieces:
                await ctx.write(piece)
        await ctx.write("")  # with no pieces, the result is still a stream

    return stream


class Catalogue:
    """Offers by name and version. A name's default is the one marked so, or else its first."""

    def __init__(self, offers: Iterable[Offer] = ()) -> None:
        self._offers: dict[str, Offer] = {}  # by `name@version`, and by name for the default
        for offer in offers:
            self.add(offer)

    def add(self, offer: Offer) -> None:
        self._offers[offer.id] = offer
        current = self._offers.get(offer.name)
        if current is None or offer.default or current.id == offer.id:
            self._offers[offer.name] = offer

    def offers(self) -> list[Offer]:
        return [offer for key, offer in self._offers.items() if "@" in key]

    def resolve(self, agent: str) -> Offer:
        if (offer := self._offers.get(agent)) is not None:
            return offer
        name, pinned, version = agent.partition("@")
        if not _NAME.fullmatch(name) or (pinned and not _VERSION.fullmatch(version)):
            raise InvalidRequest(f"{agent[:200]!r} is not an agent's name, like survey or survey@2")
        if name not in self._offers:
            raise AgentNotAvailable(f"this runtime has no agent named {name!r}")
        versions = ", ".join(offer.version for offer in self.offers() if offer.name == name)
        raise AgentVersionNotAvailable(f"{name} has no version {version}; it has {versions}")

    def describe(self, allowed: Callable[[str, str], bool], *, schemas: bool) -> list[AgentInfo]:
        versions: dict[str, list[str]] = {}
        for offer in self.offers():
            if allowed(offer.name, offer.version):
                versions.setdefault(offer.name, []).append(offer.version)
        described = []
        for name, listed in versions.items():
            main = self._offers[name]
            more = (main.description, main.input_schema, main.output_schema) if schemas else ()
            described.append(AgentInfo(name, listed, main.version, *more))
        return described


class Registry(Catalogue):
    """The catalogue, with the code of the agents that run in this process."""

    def __init__(self) -> None:
        super().__init__()
        self.local: dict[str, Agent] = {}

    def register(self, agent: Agent) -> None:
        if agent.offer.id in self.local:
            raise InvalidRequest(f"the agent {agent.offer.id} is registered twice")
        self.local[agent.offer.id] = agent
        self.add(agent.offer)
