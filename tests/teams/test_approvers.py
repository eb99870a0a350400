"""Questions that name who may answer, and what the log says of answers and cancels."""

import asyncio

import pydantic
import pytest

import arcp
from arcp import Policy, events
from tests.durable.deployment import DELEGATES, answer, events_of, failure, question
from tests.support.waiting import collect, first, soon, until
from tests.teams.company import company, ids, small_company

__all__ = ["company", "small_company"]


async def refund(order: str, ctx: arcp.Context) -> str:
    await ctx.log("the card ends in 4242")
    is_approved = await ctx.ask(f"Refund {order}?", bool, approvers=["carol", "dave"])
    return "refunded" if is_approved else "declined"


async def waits_for(session):
    return await until(lambda: ids(session, status="input_required"))


@pytest.mark.parametrize("options", [{}, {"durable": True}], ids=["plain", "durable"])
async def test_an_approver_finds_her_question_and_sees_nothing_else(company, options):
    await company.start(refund, settings={"unload_after": 0}, **options)
    own, carol = (
        await company.submit(refund, "A-17", budget="USD:1"),
        await company.connect("carol"),
    )
    assert await waits_for(carol) == [own.id]
    job = await carol.subscribe(own.id)
    asked, info = await first(job, events.InputRequired), await job.info()
    assert (asked.prompt, asked.approvers) == ("Refund A-17?", ["carol", "dave"])
    assert (info.principal, info.lease, info.budget, job.lease) == ("alice", {}, {}, {})
    assert info.approvers == {asked.request_id: ["carol", "dave"]}
    with pytest.raises(arcp.PermissionDenied, match="only carol or dave may answer"):
        await soon(own.answer(asked.request_id, True))
    with pytest.raises(arcp.InvalidRequest):
        await soon(job.answer(asked.request_id, "maybe"))
    await soon(job.answer(asked.request_id, True))
    assert await soon(own.result()) == "refunded"
    (answered,) = await events_of(own, events.Answered)
    assert (answered.request_id, answered.value, answered.by) == (asked.request_id, True, "carol")
    assert answered.ts.timestamp() == pytest.approx(company.clock.now(), abs=0.001)
    assert [event.kind for event in await collect(job.events())] == [asked.kind, answered.kind]
    assert isinstance(withheld := await failure(job), arcp.PermissionDenied)
    assert withheld.details == {"status": "success"}
    assert await ids(carol, status=["running", "input_required"]) == []
    assert await ids(carol) == await ids(carol, principal="alice", agent="refund") == [own.id]
    assert await ids(carol, principal="bob") == await ids(carol, agent="other") == []


async def test_only_the_first_approver_has_answered(company):
    async def twice(order: str, ctx: arcp.Context) -> None:
        await refund(order, ctx)
        await ctx.receive()

    await company.start(twice, durable=True)
    own = await company.submit(twice, "A-17")
    id = (await first(own, events.InputRequired)).request_id
    carols, daves = await company.handle("carol", own), await company.handle("dave", own)
    await soon(carols.answer(id, True))
    for has_ended in (False, True):
        if has_ended:
            await own.cancel()
        await soon(carols.answer(id, True))  # It may be sent again after a lost link.
        for other in (daves, own):
            with pytest.raises(arcp.InvalidRequest):
                await soon(other.answer(id, True))
    seen = await first(daves, events.Answered)
    assert (seen.by, seen.value) == ("carol", None)


async def test_two_people_must_both_approve(small_company):
    async def both(_: None, ctx: arcp.Context) -> list[bool]:
        asks = (ctx.ask("Pay?", bool, approvers=name, key=name) for name in ("carol", "dave"))
        return list(await asyncio.gather(*asks))

    await small_company.start(both, durable=True, settings={"unload_after": 0})
    own = await small_company.submit(both)
    carol, dave = await small_company.connect("carol"), await small_company.connect("dave")
    await waits_for(carol), await waits_for(dave)
    carols, daves = await carol.subscribe(own.id), await dave.subscribe(own.id)
    (hers,), (his,) = (await carols.info()).questions, (await daves.info()).questions
    with pytest.raises(arcp.PermissionDenied, match="only dave"):
        await soon(carols.answer(his, True))
    await soon(carols.answer(hers, True))
    assert await ids(carol, status="input_required") == []
    assert await ids(carol, status=["running", "input_required"]) == [own.id]
    await small_company.restart(crash=True)
    await soon(daves.answer(his, False))
    assert await soon(own.result()) == [True, False]
    assert {event.request_id for event in await collect(carols.events())} == {hers}


async def test_a_deploy_changes_who_may_answer(small_company):
    def naming(name):
        async def pay(_: None, ctx: arcp.Context) -> bool:
            return await ctx.ask("Pay?", bool, approvers=[name])

        return pay

    await small_company.start(naming("carol"), durable=True, settings={"unload_after": 0})
    own = await small_company.submit("pay")
    id = (await first(own, events.InputRequired)).request_id
    carols = await small_company.handle("carol", own)
    await small_company.unloaded(own)
    await small_company.deploy(naming("erin"), durable=True)
    for job in (own, carols):  # The owner's try wakes the job.
        with pytest.raises(arcp.PermissionDenied, match="only erin"):
            await soon(job.answer(id, True))
    assert await ids(await small_company.connect("carol"), status="input_required") == []
    await answer(await small_company.handle("erin", own), "Pay?", False)
    assert await soon(own.result()) is False


async def test_a_submitter_that_is_named_may_answer_but_its_jobs_may_not(small_company):
    async def child(_: None, ctx: arcp.Context) -> bool:
        return await ctx.ask("Pay?", bool, approvers=["alice"])

    async def parent(_: None, ctx: arcp.Context) -> bool:
        job = await ctx.delegate("child")
        with pytest.raises(arcp.PermissionDenied):
            await answer(job, "Pay?", True)
        await ctx.status("refused", job.id)
        return await job

    await small_company.start(child, parent)
    own = await small_company.submit(parent, lease=DELEGATES)
    childs = await small_company.session.subscribe((await first(own, events.Status)).message)
    await answer(childs, "Pay?", False)
    assert await soon(own.result()) is False


async def test_invoke_leaves_a_question_to_its_approvers(small_company):
    async def two(order: str, ctx: arcp.Context) -> str:
        return await refund(order, ctx) + await ctx.ask("Why?")

    await small_company.start(two)
    call = small_company.session.invoke("two", "A-17", on_input=lambda asked: asked.prompt)
    async with asyncio.TaskGroup() as tasks:
        invoking = tasks.create_task(soon(call))
        carol = await small_company.connect("carol")
        await answer(await carol.subscribe(*await waits_for(carol)), "Refund A-17?", True)
    assert invoking.result() == "refundedWhy?"


@pytest.mark.parametrize("blocks", [False, True], ids=["async", "def"])
async def test_a_guard_asks_its_approvers(small_company, blocks):
    def pay(amount: int) -> str:
        return f"paid {amount}"

    async def waiting(_: None, ctx: arcp.Context) -> str:
        return await ctx.guard(pay, approve=True, approvers=["carol"])(5)

    def blocking(_: None, ctx: arcp.sync.Context) -> str:
        ctx.ask("Begin?", bool, approvers="carol")
        return ctx.guard(pay, approve=True, approvers=["carol"])(5)

    await small_company.start(waiting, blocking, durable=True)
    own = await small_company.submit(blocking if blocks else waiting, lease={"tool.call": ["pay"]})
    await first(own, events.InputRequired)
    carols = await small_company.handle("carol", own)
    if blocks:
        await answer(carols, "Begin?", True)
    with pytest.raises(arcp.PermissionDenied):
        await answer(own, "Allow pay(amount=5)?", True)
    await answer(carols, "Allow pay(amount=5)?", True)
    assert await soon(own.result()) == "paid 5"


@pytest.mark.parametrize(
    ("approvers", "problem"),
    [
        ([], "approvers is empty"),
        ([""], "the approver '' is refused"),
        (["ca\nrol"], r"the approver 'ca\\nrol' is refused"),
        ([" carol"], "the approver ' carol' has white space"),
        ("carol,dave", "not one text with commas"),
        (["carol", 7], "the approver 7 is not"),
        ("*", "takes no patterns"),
        (7, "approvers is a list"),
        ({"carol": True}, "approvers is a list"),
        ([f"user{n}" for n in range(101)], "at most 100 approvers"),
    ],
)
async def test_a_wrong_approver_is_refused_by_name(serve, approvers, problem):
    async def wrong(_: None, ctx: arcp.Context) -> str:
        with pytest.raises(arcp.InvalidRequest, match=problem):
            await ctx.ask("Pay?", approvers=approvers)
        with pytest.raises(arcp.InvalidRequest, match=problem):
            ctx.guard(question, approve=True, approvers=approvers)
        with pytest.raises(arcp.InvalidRequest, match="needs approve="):
            ctx.guard(question, approvers=["carol"])
        return "refused"

    assert await soon((await (await serve(wrong)).connect()).invoke("wrong")) == "refused"


async def test_an_approver_hears_that_a_plain_job_has_stopped_waiting(small_company):
    async def hasty(_: None, ctx: arcp.Context) -> None:
        with pytest.raises(arcp.Timeout):
            await ctx.ask("Pay?", approvers=["carol"], timeout=60)
        await ctx.receive()

    await small_company.start(hasty)
    own = await small_company.submit(hasty)
    await first(own, events.InputRequired)
    carol = await small_company.connect("carol")
    small_company.clock.advance(60)
    await first(await carol.subscribe(own.id), events.Withdrawn)
    assert await ids(carol, status="input_required") == []


async def test_an_approver_fetches_the_files_that_she_is_shown(company):
    async def invoice(file: arcp.ArtifactRef, ctx: arcp.Context) -> bool:
        summary = await ctx.put_artifact(b"summary")
        return await ctx.ask(summary.uri, bool, approvers=["carol"])

    await company.start(invoice)
    upload, other = [await company.session.put_artifact(data) for data in (b"invoice", b"other")]
    asked = await first(await company.submit(invoice, upload), events.InputRequired)
    carol = await company.connect("carol")
    assert await carol.fetch_artifact(upload) == b"invoice"
    assert await carol.fetch_artifact(asked.prompt) == b"summary"
    assert await (await company.connect("inspector")).fetch_artifact(other) == b"other"
    with pytest.raises(arcp.ArtifactNotFound):
        await carol.release_artifact(upload)
    for name, ref in [
        ("carol", other),
        ("dave", upload),
        ("watcher", upload),
        ("answerer", upload),
    ]:
        with pytest.raises(arcp.ArtifactNotFound):
            await (await company.connect(name)).fetch_artifact(ref)


async def test_an_expired_token_approves_nothing(small_company):
    expiry = small_company.clock.now() + 60
    auth = {"auth": lambda token: arcp.Principal(token, expires_at=expiry)}
    await small_company.start(refund, settings=auth)
    own = await small_company.submit(refund, "A-17")
    id = (await first(own, events.InputRequired)).request_id
    carols, operators = [await small_company.handle(name, own) for name in ("carol", "operator")]
    small_company.clock.advance(61)
    for action in (lambda: carols.answer(id, True), operators.cancel):
        with pytest.raises(arcp.Unauthenticated):
            await soon(action())
    await soon(own.cancel())


# What the log says


@pytest.mark.parametrize(
    ("name", "reason", "message"),
    [
        ("alice", ["too dear"], "too dear"),
        ("canceller", ["too dear"], "cancelled by canceller: too dear"),
        ("operator", [], "cancelled by operator"),
    ],
)
async def test_the_log_says_who_cancelled(company, name, reason, message):
    await company.start(refund, durable=True, settings={"unload_after": 0})
    own = await company.submit(refund, "A-17")
    await company.unloaded(own)
    theirs = await company.handle(name, own)
    await soon(theirs.cancel(*reason))
    error = await failure(own)
    assert (type(error), error.message, error.details) == (arcp.Cancelled, message, {"by": name})
    assert (await own.info()).error.details == {"by": name}
    assert isinstance(await failure(theirs), arcp.Cancelled)
    told = [event.message for event in await events_of(own, events.Status)]
    assert told == ([] if name == "alice" else [message])
    assert await ids(await company.connect("carol"), status="input_required") == []


async def test_the_audit_log_tells_a_yes_from_a_no(small_company, caplog):
    caplog.set_level("INFO", "arcp.audit")
    await small_company.start(refund)
    one, two = [await small_company.submit(refund, "A-17") for _ in range(2)]
    id = (await first(one, events.InputRequired)).request_id
    await soon((await small_company.handle("dave", one)).answer(id, False))
    await soon((await small_company.handle("operator", two)).cancel("a duplicate"))
    assert [record.message for record in caplog.records if record.name == "arcp.audit"] == [
        f"dave answers {id} in {one.id} (refund@1) of alice: no",
        f"operator cancels {two.id} (refund@1) of alice: 'a duplicate'",
    ]


class Login(pydantic.BaseModel):
    user: str
    password: pydantic.SecretStr


async def test_the_log_has_no_secret_and_no_large_value(small_company):
    async def login(_: None, ctx: arcp.Context) -> None:
        await ctx.ask("Who?", Login), await ctx.receive(Login), await ctx.receive()

    await small_company.start(login, durable=True, settings={"unload_after": 0})
    own, given = await small_company.submit(login), {"user": "al", "password": "hunter2"}
    await own.send(given), await own.send("x" * 20_000)
    await answer(own, "Who?", given)
    masked = {"user": "al", "password": "**********"}
    told = await events_of(own, events.Answered | events.Received)
    assert [event.value for event in told] == [masked, masked, {"omitted": "20002 bytes"}]


async def talk(_: None, ctx: arcp.Context) -> None:
    await ctx.ask("Account?"), await ctx.receive()


async def test_a_watcher_gets_no_value_live_or_after_a_resume(small_company):
    await small_company.start(talk, durable=True)
    own = await small_company.submit(talk)
    live = await small_company.handle("watcher", own)
    one, two = await small_company.raw("watcher"), await small_company.raw()
    await one.send("job.subscribe", {"job_id": own.id, "history": True})
    await answer(own, "Account?", "savings")
    await own.send("savings")
    await one.expect("job.result")
    await two.hello("watcher", resume={"resume_token": one.token, "last_event_seq": 0})
    await two.expect("job.result")
    for seen in (one.frames, two.frames, await collect(live.events())):
        assert "alice" in repr(seen)
        assert "savings" not in repr(seen)


async def test_a_session_loses_what_a_new_policy_takes_away(small_company):
    await small_company.start(talk, durable=True)
    own = await small_company.submit(talk)
    inspected = await small_company.handle("inspector", own)
    await first(inspected, events.InputRequired)
    small_company.policies["inspector"] = Policy(watch="*")
    await small_company.restart()
    await answer(own, "Account?", "savings")
    answered = await first(inspected, events.Answered)
    assert (answered.by, answered.value) == ("alice", None)


async def test_a_client_without_the_feature_sees_no_part_of_a_log(small_company):
    await small_company.start(refund)
    own = await small_company.submit(refund, "A-17")
    await first(own, events.InputRequired)
    raw = await small_company.raw("carol")
    await raw.send("job.subscribe", {"job_id": own.id})
    assert (await raw.read())["payload"]["code"] == "PERMISSION_DENIED"
    await raw.send("session.list_jobs", {})
    assert (await raw.read())["payload"]["jobs"] == []
