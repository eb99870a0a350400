"""A job's questions as elicitations."""

import asyncio
import enum
import json
from contextlib import suppress
from typing import Any, Literal

import msgspec
import pydantic
import pytest

import arcp
from arcp.runtime.doors.mcp import descendants, following
from arcp.runtime.doors.mcp.forms import Form
from tests.doors.mcp_clients import (
    HANDSHAKE,
    STATELESS,
    Forms,
    Progress,
    error_of,
    in_each_era,
    job_id,
    job_resource,
    one_round,
    over_http,
    texts,
)
from tests.durable.deployment import DELEGATES, answer, forever, question
from tests.support.waiting import soon, until
from tests.teams.company import small_company

__all__ = ["small_company"]


@pytest.fixture
def company(small_company):
    small_company.doors = ["mcp"]
    return small_company


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Order(pydantic.BaseModel):
    item: str = pydantic.Field(description="What to buy", max_length=9)
    count: int = pydantic.Field(1, ge=1)
    colour: Colour = Colour.RED
    note: str | None
    extras: list[Literal["gift", "rush"]] = []
    sizes: dict[str, int] = {}


def form_of(kind, has_lists=True):
    return Form(arcp.typed.schema(kind), has_lists=has_lists)


@pytest.mark.parametrize(
    ("kind", "shown", "given", "value"),
    [
        (bool, {"type": "boolean"}, False, False),
        (str, {"type": "string"}, "", ""),
        (str, {"type": "string"}, "12", "12"),
        (float, {"type": "number"}, 1.5, 1.5),
        (int | None, {"type": "integer"}, None, None),
        (Colour, {"type": "string", "enum": ["blue", "red"]}, "red", "red"),
        (Literal[1, 2], {"type": "string", "enum": ["1", "2"]}, "2", 2),
        (list[int], {"type": "string"}, "[1, 2]", [1, 2]),
        (int | str, {"type": "string"}, '"7"', "7"),
        (Any, {"type": "string"}, "plain words", "plain words"),
        (Any, {"type": "string"}, '{"a": 1}', {"a": 1}),
    ],
)
def test_a_value_has_the_field_that_suits_it(kind, shown, given, value):
    form = form_of(kind)
    assert shown.items() <= form.schema["properties"]["value"].items()
    assert json.loads(bytes(form.answer({"value": given}))) == value


def test_options_keep_their_titles_for_a_client_that_shows_them():
    options = [{"const": "s", "title": "Small"}, {"const": "l", "title": "Large"}]
    one, several = {"oneOf": options}, {"type": "array", "items": {"anyOf": options}}
    schema = {"type": "object", "properties": {"one": one, "several": several}}
    fields = Form(schema, has_lists=True).schema["properties"]
    assert fields == {"one": one | {"type": "string"}, "several": several}
    assert Form(schema, has_lists=False).schema["properties"]["one"]["enum"] == ["s", "l"]


def test_a_model_has_a_field_for_each_of_its_own():
    fields = (schema := form_of(Order).schema)["properties"]
    assert schema["required"] == ["item"]
    assert fields["item"] == {
        "type": "string",
        "title": "Item",
        "description": "What to buy",
        "maxLength": 9,
    }
    assert (fields["count"]["minimum"], fields["count"]["default"]) == (1, 1)
    assert (fields["colour"]["enum"], fields["colour"]["default"]) == (["red", "blue"], "red")
    assert fields["extras"]["items"] == {"type": "string", "enum": ["gift", "rush"]}
    assert fields["sizes"]["description"].startswith("JSON that fits {")
    assert form_of(Order, has_lists=False).schema["properties"]["extras"]["type"] == "string"
    filled = form_of(Order).answer({"item": "tea", "count": "", "sizes": '{"s": 1}'})
    assert msgspec.json.decode(filled) == {"item": "tea", "note": None, "sizes": {"s": 1}}


@in_each_era
async def test_a_misfit_is_asked_again_with_the_reason(company, era):
    async def buy(input: None, ctx) -> Order:
        return await ctx.ask("What?", Order)

    await company.start(buy)
    good = {"item": "tea", "extras": ["rush"], "sizes": '{"s": 1}'}
    forms = Forms({}, good | {"sizes": "{"}, good | {"count": 0}, good)
    async with over_http(company.root, era, forms=forms) as client:
        order = (await client.call_tool("buy")).structured_content
    assert order == good | {"sizes": {"s": 1}, "count": 1, "colour": "red", "note": None}
    first, missing, broken, small = (form.message for form in forms.shown)
    assert first == "What?" and all(one.startswith("What?\n") for one in (missing, broken, small))
    assert "`item` is missing" in missing and "must be JSON" in broken and "count" in small


async def confirm(input: None, ctx) -> bool:
    return await ctx.ask("Sure?", bool)


async def title(input: None, ctx) -> str:
    return await ctx.ask("Title?")


@in_each_era
async def test_only_a_ticked_form_is_a_yes(company, era):
    await company.start(confirm, title)
    forms = Forms({"value": True}, "decline", {}, {"value": False}, "cancel", "decline")
    async with over_http(company.root, era, forms=forms) as client:
        assert [texts(await client.call_tool("confirm")) for _ in range(3)] == [
            ["true"],
            ["false"],
            ["false"],
        ]
        for tool, word in (("confirm", "dismissed"), ("title", "declined")):
            result = await client.call_tool(tool)
            assert word in (message := error_of(result)["message"])
            assert "tell your user, and do not answer it yourself" in message
            assert "arcp answer" not in message
            assert (await job_resource(client, job_id(result)))["status"] == "input_required"


async def test_a_program_that_keeps_giving_a_misfit_is_stopped(company):
    await company.start(confirm)
    async with over_http(company.root, HANDSHAKE, forms=Forms(*[{"value": 7}] * 10)) as client:
        assert "no answer was taken" in error_of(await client.call_tool("confirm"))["message"]


@in_each_era
async def test_questions_that_are_open_together_show_together(company, era):
    async def both(input: None, ctx) -> list[str]:
        return await asyncio.gather(ctx.ask("a"), ctx.ask("b"))

    async def fill(form):
        await until(lambda: len(forms.shown) == 2)
        return {"value": form.message.upper()}

    await company.start(both)
    async with over_http(company.root, era, forms=(forms := Forms(fill, fill))) as client:
        assert (await client.call_tool("both")).structured_content == {"result": ["A", "B"]}


@in_each_era
@pytest.mark.parametrize("how", ["answered", "timed out"])
async def test_a_question_may_close_while_its_form_shows(company, era, how):
    async def twice(input: None, ctx) -> list[str]:
        try:
            first = await ctx.ask("First?", timeout=60)
        except arcp.Timeout:
            first = "timed out"
        return [first, await ctx.ask("Second?")]

    async def dawdle(form):
        job = await company.session.subscribe(await progress.job_id())
        if how == "answered":
            await answer(job, "First?", "answered")
        else:
            company.clock.advance(61)
        await (forever() if era == HANDSHAKE else question(job, "Second?"))
        return {"value": "too late"}

    await company.start(twice)
    forms, progress = Forms(dawdle, {"value": "second"}), Progress()
    async with over_http(company.root, era, forms=forms) as client:
        result = await client.call_tool("twice", progress_callback=progress)
        assert result.structured_content == {"result": [how, "second"]}
        await until(lambda: forms.closed == (era == HANDSHAKE))


@in_each_era
async def test_a_question_for_others_is_waited_for(company, era):
    async def refund(input: None, ctx) -> bool:
        return await ctx.ask("Refund?", bool, approvers=["carol"])

    await company.start(refund)
    async with over_http(company.root, era) as client:
        progress = Progress()
        call = asyncio.create_task(client.call_tool("refund", progress_callback=progress))
        await until(lambda: "Waiting for carol to answer: Refund?" in progress.messages)
        job = await (await company.connect("carol")).subscribe(await progress.job_id())
        await answer(job, "Refund?", True)
        assert texts(await soon(call)) == ["true"]


async def chat(input: None, ctx) -> list[int]:
    await ctx.say("A number, please.")
    first = await ctx.receive(int)
    await ctx.say("Another.")
    return [first, await ctx.receive(int)]


@in_each_era
async def test_without_forms_the_call_ends_and_its_job_waits(company, era):
    await company.start(title, chat)
    async with over_http(company.root, era) as client:
        result = await client.call_tool("title")
        error, id = error_of(result), job_id(result)
        (question,) = (await job_resource(client, id))["questions"]
        assert (error["code"], question["prompt"]) == ("INPUT_REQUIRED", "Title?")
        assert "'Title?'" in error["message"]
        assert f"arcp show {id}" in error["message"]
        assert error["details"]["question_id"] == question["id"]
        job = await company.session.subscribe(id)
        await job.answer(question["id"], "Dawn")
        await soon(job)
        assert (await job_resource(client, id))["result"] == "Dawn"

        result = await client.call_tool("chat")
        assert "waits for a message" in error_of(result)["message"]
        assert texts(result)[1] == "A number, please."
        assert (await job_resource(client, job_id(result)))["waiting_for"] == "message"


async def test_a_late_reply_to_a_messages_form_is_not_taken_for_the_next(company):
    waits = []

    async def pays(input: None, ctx) -> bool:
        await ctx.say("Pay $5? ")
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as wait:
                waits.append(wait)
                await ctx.receive(bool)
        await ctx.say("Pay $50000?")
        return await ctx.receive(bool)

    await company.start(pays)
    async with over_http(company.root, STATELESS, forms=Forms()) as client:
        first = await one_round(client, "pays")
        waits[0].reschedule(0)
        job = await company.session.subscribe(job_id(first))
        await soon(anext(one async for one in job.events() if "50000" in repr(one)))
        replies = dict.fromkeys(first.input_requests, True)
        second = await one_round(client, "pays", None, first.request_state, replies)
        (form,) = second.input_requests.values()
        assert form.params.message.endswith("Pay $50000?")


async def test_no_form_asks_for_a_secret(company):
    async def log_in(input: None, ctx):
        await ctx.ask("Password?", pydantic.SecretStr)

    await company.start(log_in)
    async with over_http(company.root, forms=(forms := Forms())) as client:
        assert "no secret" in error_of(await client.call_tool("log_in"))["message"]
    assert not forms.shown


@in_each_era
async def test_a_message_is_elicited_with_what_was_said_before_it(company, era):
    await company.start(chat, durable=True)
    forms = Forms({"value": "one"}, {"value": 1}, {"value": 1})
    async with over_http(company.root, era, forms=forms) as client:
        assert (await client.call_tool("chat")).structured_content == {"result": [1, 1]}
    assert [form.message.partition("\n")[0] for form in forms.shown] == [
        "A number, please.",
        "A number, please.",
        "Another.",
    ]


async def test_a_repeated_round_does_nothing_twice(company):
    await company.start(chat, durable=True)
    async with over_http(company.root, STATELESS, forms=Forms()) as client:
        first = await one_round(client, "chat")
        replies = dict.fromkeys(first.input_requests, 1)
        for _ in range(2):
            second = await one_round(client, "chat", None, first.request_state, replies)
            assert [one.params.message for one in second.input_requests.values()] == ["Another."]
        replies = dict.fromkeys(second.input_requests, 2)
        for _ in range(2):
            last = await one_round(client, "chat", None, second.request_state, replies)
            assert last.structured_content == {"result": [1, 2]}
        assert [one.name for one in (await client.list_resources()).resources] == [job_id(last)]


@in_each_era
async def test_a_question_is_headed_by_what_was_said_in_its_turn(company, era):
    async def talker(input: None, ctx) -> list[bool]:
        await ctx.say("I will delete 3 files.")
        return [await ctx.ask("Proceed?", bool), await ctx.ask("Sure?", bool)]

    await company.start(talker)
    async with over_http(company.root, era, forms=(forms := Forms("decline", "decline"))) as client:
        await client.call_tool("talker")
    assert [one.message for one in forms.shown] == ["I will delete 3 files.\n\nProceed?", "Sure?"]


@in_each_era
async def test_descendants_put_their_questions_to_the_caller(company, era, monkeypatch):
    async def top(input: None, ctx) -> list[str]:
        children = [await ctx.delegate("middle", name, lease=DELEGATES) for name in "ab"]
        return [await child for child in children]

    async def middle(input: str, ctx) -> str:
        return await (await ctx.delegate("leaf", input))

    async def leaf(input: str, ctx) -> str:
        await ctx.say(input)
        return await ctx.ask("Title?")

    async def fill(form):
        seen = await job_resource(client, await progress.job_id())
        listed.extend(one["job_id"] for one in seen["questions"] if one["prompt"] == "Title?")
        return {"value": form.message[0].upper()}

    monkeypatch.setattr(following, "_LEFT_TO_A_PARENT", 0)
    company.policies["alice"] = arcp.Policy(lease=DELEGATES)
    await company.start(top, middle, leaf, durable=True, needs=DELEGATES)
    listed, progress = [], Progress()
    async with over_http(company.root, era, forms=Forms(fill, fill)) as client:
        result = await client.call_tool("top", progress_callback=progress)
    assert result.structured_content == {"result": ["A", "B"]}
    assert len(set(listed) - {job_id(result)}) == 2


async def test_a_search_that_is_bounded_comes_to_the_oldest_child(company, monkeypatch):
    async def top(input: None, ctx) -> str:
        oldest, *_ = [await ctx.delegate(name) for name in ("title", "idle", "idle", "idle")]
        return await oldest

    async def idle(input: None):
        await forever()

    monkeypatch.setattr(descendants, "_ROWS_IN_A_SEARCH", 2)
    company.policies["alice"] = arcp.Policy(lease=DELEGATES)
    await company.start(top, title, idle, needs=DELEGATES)
    async with over_http(company.root, forms=Forms({"value": "Dawn"})) as client:
        assert texts(await client.call_tool("top")) == ["Dawn"]
