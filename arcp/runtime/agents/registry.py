"""A user's function as an agent, and the agents whose code is in this process."""

import copy
import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from types import NoneType
from typing import Any

from msgspec import structs

from arcp import typed
from arcp.errors import InternalError, InvalidRequest
from arcp.lease import LeaseLike
from arcp.piecewise import decoding, pacing
from arcp.piecewise.heap import Hold
from arcp.piecewise.pacing import Work
from arcp.runtime.agents import generators, input_hints, signatures, threaded
from arcp.runtime.agents.context import Context
from arcp.runtime.rules import grants, offers, rates
from arcp.runtime.rules.offers import Catalogue, Offer

Run = Callable[[Any, Context], Awaitable[Any]]


@dataclass(frozen=True, slots=True)
class Unread:
    """An input that the job's own task has to decode, in steps, before its agent begins."""

    data: bytes


@dataclass(frozen=True, slots=True)
class Agent:
    offer: Offer
    run: Run
    input_type: Any
    parameter: signatures.Parameter | None = None  # It may have a default.

    @property
    def input_name(self) -> str:
        return f"the input of {self.offer.name}"

    def read_input(self, data: bytes) -> Any:
        """The value, or `Unread` if decoding it now would hold the loop up."""
        fits = pacing.fits(decoding.cost(data, self.input_type))
        return self.decode_input(data) if fits else Unread(data)

    def decode_input(self, data: bytes) -> Any:
        what = self.input_name
        try:
            return decoding.at_once(data, self.input_type, what)
        except InvalidRequest:
            if data != b"null":
                raise
        return self._without_input()

    def _without_input(self) -> Any:
        """The parameter's default, or else a value in which each field has its own."""
        parameter = self.parameter
        optional = parameter is not None and not parameter.required
        if parameter and optional and (default := parameter.default({})) is not None:
            with suppress(InvalidRequest, TypeError):
                typed.encode(default, "it")  # A sentinel is no input.
                return copy.deepcopy(default)  # One job must not change the next one's.
        try:
            return typed.decode(b"{}", self.input_type, self.input_name)
        except InvalidRequest:
            if parameter and optional:
                return parameter.default({})
            raise

    def decode_in_steps(self, data: bytes, hold: Hold, *, keep: bool = True) -> Work[Any]:
        """As `decode_input`. A submit with no input comes here if its lease is large."""
        if data == b"null":
            return self.decode_input(data)
        kind, what = self.input_type, self.input_name
        return (yield from decoding.decoded(data, kind, what, hold, keep=keep))


def define(
    function: Callable[..., Any],
    *,
    name: str | None,
    version: str,
    default: bool,
    retries: int,
    durable: bool,
    concurrency: int | None,
    rate: str | None,
    needs: LeaseLike | None,
) -> Agent:
    signatures.require_callable(function, "an agent")
    name = name or signatures.name_of(function)
    signature, form = signatures.read(function, f"the agent {name}"), signatures.form_of(function)
    streams = form in ("generator", "async generator")
    output = None if streams else _output_schema(function)
    description = signatures.description_of(function)
    offer = Offer(
        name=name,
        version=version,
        default=default,
        retries=retries,
        durable=durable,
        concurrency=concurrency,
        rate=rates.parse(rate, name),
        needs=grants.checked_needs(needs, name),
        description=description,
        output_schema=output,
    )
    agent = checked(offer, _runner(signature, form), signature.input.type)
    if signature.input.required:
        signatures.require_readable(agent.input_type, f"the input type of {name}")
    offer = structs.replace(
        agent.offer,
        input_name=signature.input.name,
        input_optional=agent.offer.input_optional or not signature.input.required,
        input_default=input_hints.default_of(signature.input),
    )
    return replace(agent, offer=offer, parameter=signature.input)


def checked(offer: Offer, run: Run, input_type: Any) -> Agent:
    """The agent with its input's schema, unless something in the offer is unusable."""
    offers.check(offer)
    try:
        typed.decoder(input_type)
        schema = typed.schema(input_type)
    except (NameError, TypeError, RuntimeError) as error:
        raise InvalidRequest(f"the input type of {offer.name} cannot be used: {error}") from error
    optional = input_hints.takes_none(input_type, schema)
    offer = structs.replace(offer, input_schema=schema, input_optional=optional)
    return Agent(offer, run, input_type)


def _output_schema(function: Callable[..., Any]) -> dict[str, Any] | None:
    kind = signatures.return_type(function, remember=False)
    if kind in (NoneType, bytes):  # The result is, or may be, a stream.
        return None
    try:
        return typed.schema(kind, written=True)
    except (NameError, TypeError, RuntimeError):
        return None


def _runner(signature: signatures.Signature, form: signatures.Form) -> Run:
    call = signature.call
    if form == "coroutine":
        return call
    if form == "async generator":
        return lambda input, ctx: generators.stream(call(input, ctx), ctx)
    in_thread = threaded.runner(call)

    async def run(input: Any, ctx: Context) -> Any:
        value = await in_thread(input, ctx)
        if not (inspect.iscoroutine(value) or inspect.isasyncgen(value)):
            return value
        if not signature.takes_context:
            return await (value if inspect.iscoroutine(value) else generators.stream(value, ctx))
        if inspect.iscoroutine(value):
            value.close()
        raise InternalError(
            "a plain def handed its blocking ctx to async code: make it an async def, "
            "or give its decorator functools.wraps",
            retryable=False,
        )

    return run


class Registry(Catalogue):
    """The catalogue, with the code of the agents that run in this process."""

    def __init__(self) -> None:
        super().__init__()
        self.local: dict[str, Agent] = {}

    def register(self, agent: Agent) -> None:
        if agent.offer.id in self.local:
            raise InvalidRequest(
                f"the agent {agent.offer.id} is registered twice; pass name= or version="
            )
        self.local[agent.offer.id] = agent
        self.add(agent.offer)

    def runs_recorded(self, agent: str) -> bool:
        """Whether a submit that names `agent` makes a job that keeps a record and can run here."""
        offer = self._offers.get(agent)
        return offer is not None and offer.recorded and offer.id in self.local
