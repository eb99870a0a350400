"""An approver sees all of a call's arguments but its secrets, and the tool gets just those."""

import enum
import ipaddress
import threading
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Generic, TypeVar

import msgspec
import pytest
from pydantic import BaseModel, Field, SecretStr, field_serializer
from pydantic_core import Url
from typing_extensions import TypedDict

from arcp import events
from tests.durable.deployment import events_of
from tests.durable.guarding import outcome
from tests.support.waiting import collect

MASK = '"**********"'
T = TypeVar("T")


class Speed(enum.Enum):
    FAST = "fast"


@dataclass
class Parcel:
    due: date
    speed: Speed


class Rounded(BaseModel):
    dollars: int

    @field_serializer("dollars")
    def _round(self, dollars):
        return "a few"


class Transfer(BaseModel):
    to_account: str = Field(alias="toAccount")
    pin: SecretStr


class Order(msgspec.Struct, rename="camel"):
    to_account: str
    pin: SecretStr


@dataclass
class Login:
    user: str
    pin: SecretStr


class Wire(TypedDict):
    to: str
    dollars: float
    pin: SecretStr


@dataclass
class Box(Generic[T]):
    content: T


async def prompts_for(desk, tool, calls):
    """Decline each call."""

    async def agent(_, ctx):
        for arguments in calls:
            await outcome(ctx.guard(tool, approve=True)(*arguments))

    await desk.start(agent, durable=True)
    for number in range(len(calls)):
        await desk.answer(False, number + 1)
    return await desk.prompts()


async def test_each_value_is_shown_whole_and_cannot_pass_for_another(desk, till):
    cases = [
        ('a", dollars=1)? Allow b("', r'"a\", dollars=1)? Allow b(\""'),
        ("Zoë 東京", '"Zoë 東京"'),
        ("a\n\x1b[2J\x7f\x9b", r'"a\n\u001b[2J\u007f\u009b"'),
        ("a\u202eb\u200b\u00a0\u2028", r'"a\u202eb\u200b\u00a0\u2028"'),
        ("a\u3164\ufe0f\U000e0041\U000e0100", r'"a\u3164\ufe0f\udb40\udc41\udb40\udd00"'),
        ("\ud800", r'"\ud800"'),
        ({"b", "c", "a"}, '["a", "b", "c"]'),
        ({1: "a", (2, 3): None}, '{"1": "a", "[2, 3]": null}'),
        ({1: "a", "1": "b"}, '[[1, "a"], ["1", "b"]]'),
        (Parcel(date(2030, 1, 2), Speed.FAST), '{"due": "2030-01-02", "speed": "fast"}'),
        (Rounded(dollars=5000), '{"dollars": 5000}'),
        ([Decimal("0.10"), float("inf")], '["0.10", Infinity]'),
        (ipaddress.ip_network("192.0.2.0/24"), '"192.0.2.0/24"'),
        (Url("https://example.com/a"), '"https://example.com/a"'),
        (threading.Event(), '"<Event>"'),
    ]
    prompts = await prompts_for(desk, till.take, [[value] for value, _ in cases])
    assert prompts == [f"Allow take(value={shown})?" for _, shown in cases]


async def test_secrets_reach_the_tool_but_no_event(desk):
    def sign(key: SecretStr, login: Login, loose, *pins: SecretStr, **more: SecretStr) -> Login:
        got.append((key, login.pin, loose[0].get_secret_value(), pins, more))
        return Login("ada", SecretStr("hunter6"))

    async def agent(_, ctx):
        guarded = ctx.guard(sign, approve=True)
        login = Login("ada", "hunter2")
        await guarded("hunter1", login, [SecretStr("hunter3")], "hunter4", spare="hunter5")

    got = []
    await desk.start(agent)
    await desk.answer(True)
    assert await desk.prompts() == [
        f'Allow sign(key={MASK}, login={{"user": "ada", "pin": {MASK}}}, loose=[{MASK}], '
        f'pins=[{MASK}], more={{"spare": {MASK}}})?'
    ]
    assert got == [("hunter1", "hunter2", "hunter3", ("hunter4",), {"spare": "hunter5"})]
    assert "hunter" not in repr(await collect(desk.job.events()))


async def test_a_secret_does_not_hide_the_fields_beside_it(desk):
    def send(what: Transfer | Order | list[Transfer]): ...

    transfer = Transfer(toAccount="eve", pin="hunter2")
    calls = [[transfer], [Order("eve", "hunter2")], [[transfer]]]
    shown = f'{{"to_account": "eve", "pin": {MASK}}}'
    expected = [f"Allow send(what={it})?" for it in (shown, shown, f"[{shown}]")]
    assert await prompts_for(desk, send, calls) == expected


async def test_a_value_that_json_lacks_does_not_hide_those_beside_it(desk):
    def send(what: Wire): ...

    calls = [[{"to": "eve\ud800", "dollars": float("inf"), "pin": "hunter2"}]]
    shown = rf'{{"to": "eve\ud800", "dollars": Infinity, "pin": {MASK}}}'
    assert await prompts_for(desk, send, calls) == [f"Allow send(what={shown})?"]


async def test_a_generic_record_keeps_what_its_parameter_declares_secret(desk):
    def send(what: Box[SecretStr]): ...

    (prompt,) = await prompts_for(desk, send, [[Box("hunter2")]])
    assert "hunter2" not in prompt


async def test_a_record_in_an_undeclared_argument_keeps_its_secret(desk, till):
    (prompt,) = await prompts_for(desk, till.take, [[Login("ada", "hunter2")]])
    assert prompt == f'Allow take(value={{"user": "ada", "pin": {MASK}}})?'


def changing(till, order):
    async def agent(_, ctx):
        return await outcome(ctx.guard(till.take, approve=True)(order))

    return agent


@pytest.mark.parametrize("options", [{}, {"durable": True}], ids=["plain", "durable"])
@pytest.mark.parametrize(
    ("beside", "is_copied"), [(SecretStr("pin"), True), (threading.Lock(), False)]
)
async def test_a_change_while_the_question_is_open_never_reaches_the_tool(
    desk, till, options, beside, is_copied
):
    order = {"items": ["tea"], "beside": beside}
    await desk.start(changing(till, order), **options)
    await desk.question()
    order["items"].append("gold")
    await desk.answer(True)
    assert await desk.result() == (None if is_copied else "PermissionDenied")
    assert till.paid == [{"items": ["tea"], "beside": beside}] * is_copied


async def test_a_live_object_reaches_the_tool_as_it_is(desk, till):
    lock = threading.Lock()
    await desk.start(changing(till, lock), durable=True)
    await desk.answer(True)
    assert (await desk.result(), till.paid) == (None, [lock])


async def test_a_replay_sees_the_same_arguments_and_result(desk):
    def ship(parcels: list[Parcel]) -> tuple[Parcel, Transfer]:
        return parcels.pop(), Transfer(toAccount="ada", pin="hunter2")

    async def agent(_, ctx):
        parcels = [parcel]
        seen.append((await ctx.guard(ship)(parcels), parcels))
        await ctx.receive()

    seen, parcel = [], Parcel(date(2030, 1, 2), Speed.FAST)
    await desk.start(agent, durable=True, unload_after=0)
    await desk.rest()
    await desk.job.send("done")
    await desk.result()
    assert seen == [((parcel, Transfer(toAccount="ada", pin="hunter2")), [parcel])] * 2
    assert "hunter" not in repr(await desk.log())


@pytest.mark.parametrize(
    "value", ["x" * 600_000, "\u200b" * 100_000, [0] * 1_100_000], ids=["long", "escaped", "many"]
)
async def test_what_is_too_large_to_show_is_refused_and_not_cut_short(desk, till, value):
    await desk.start(changing(till, value))
    assert (await desk.result(), till.paid, await desk.prompts()) == ("InvalidRequest", [], [])
    (result,) = await events_of(desk.job, events.ToolResult)
    assert "too large to show" in result.error["message"]


async def test_a_large_argument_that_fits_is_shown_whole_and_logged_by_size(desk, till):
    value = '"' * 250_000
    await desk.start(changing(till, value), durable=True, unload_after=0)
    assert (await desk.question()).prompt.count('\\"') == len(value)
    await desk.rest()
    await desk.answer(True)
    assert (await desk.result(), till.paid) == (None, [value])
    ((_, logged, _),) = await desk.log()
    assert list(logged) == ["omitted"]


async def test_an_argument_that_contains_itself_is_refused(desk, till):
    loop = []
    loop.append(loop)
    assert await desk.run(changing(till, loop)) == "InvalidRequest"
    assert till.paid == []
