"""The agents that a runtime offers, by name and version (§7.5)."""

import inspect
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import aclosing
from dataclasses import dataclass
from functools import cached_property
from types import NoneType
from typing import TYPE_CHECKING, Any

from msgspec import Struct, structs

from arcp import typed
from arcp.errors import AgentNotAvailable, AgentVersionNotAvailable, InternalError, InvalidRequest
from arcp.runtime import signatures
from arcp.runtime.jobs import blocking
from arcp.values import AgentInfo

if TYPE_CHECKING:
    from arcp.runtime.jobs.context import Context

_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,127}")
_VERSION = re.compile(r"[a-zA-Z0-9.+_-]{1,128}")

Run = Callable[[Any, "Context"], Awaitable[Any]]


class Offer(Struct, frozen=True, omit_defaults=True, dict=True):
    """What a node tells the others of an agent. This is a stored format."""

    name: str
    version: str
    default: bool = False
    retries: int = 0
    description: str | None = None
    input_schema: dict[str, Any] | None = None
    output_schema: dict[str, Any] | None = None

    @cached_property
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
    if not callable(function):
        raise InvalidRequest(f"an agent is a function, not {function!r}; to name one, pass name=")
    name = name or signatures.name_of(function)
    signature, form = signatures.read(function, f"the agent {name}"), signatures.form_of(function)
    streams = form in ("generator", "async generator")
    output = None if streams else _output_schema(function)
    description = signatures.description_of(function)
    offer = Offer(name, version, default, retries, description, output_schema=output)
    return checked(offer, _runner(signature, form), signature.input_type)


def checked(offer: Offer, run: Run, input_type: Any) -> Agent:
    """The agent with its input's schema, unless something in the offer is unusable."""
    name, version, retries = offer.name, offer.version, offer.retries
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InvalidRequest(
            f"{name!r} cannot name an agent: pass name= with lower-case letters, digits and ._-"
        )
    if not isinstance(version, str) or not _VERSION.fullmatch(version):
        raise InvalidRequest(f'the version of {name} is text like "1.2.0", not {version!r}')
    if type(retries) is not int or retries < 0:
        raise InvalidRequest(f"the retries of {name} must be 0 or more, not {retries!r}")
    try:
        typed.decoder(input_type)
        schema = typed.schema(input_type)
    except (NameError, TypeError, RuntimeError) as error:
        raise InvalidRequest(f"the input type of {name} cannot be used: {error}") from error
    return Agent(structs.replace(offer, input_schema=schema), run, input_type)


def _output_schema(function: Callable[..., Any]) -> dict[str, Any] | None:
    kind = signatures.return_type(function)
    if kind in (NoneType, bytes):  # the result is, or may be, a stream
        return None
    try:
        return typed.schema(kind)
    except (NameError, TypeError, RuntimeError):
        return None


def _runner(signature: signatures.Signature, form: signatures.Form) -> Run:
    call = signature.call
    if form == "coroutine":
        return call
    if form == "async generator":
        return lambda input, ctx: _stream(call(input, ctx), ctx)
    in_thread = blocking.runner(call)

    async def run(input: Any, ctx: "Context") -> Any:
        value = await in_thread(input, ctx)
        if not (inspect.iscoroutine(value) or inspect.isasyncgen(value)):
            return value
        if not signature.takes_context:
            return await (value if inspect.iscoroutine(value) else _stream(value, ctx))
        if inspect.iscoroutine(value):
            value.close()
        raise InternalError(
            "a plain def handed its blocking ctx to async code: make it an async def, "
            "or give its decorator functools.wraps",
            retryable=False,
        )

    return run


async def _stream(pieces: AsyncGenerator[Any, Any], ctx: "Context") -> None:
    async with aclosing(pieces):
        async for piece in pieces:
            await ctx.write(piece)
    await ctx.write("")  # with no pieces, the result is still a stream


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

    def replace(self, offers: Iterable[Offer]) -> None:
        self._offers = Catalogue(offers)._offers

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
