"""Who may do what through the A2A door, and the lease that a task gets."""

import pytest
from a2a.client import AgentCardResolutionError
from a2a.types import CancelTaskRequest, ListTasksRequest
from a2a.utils import errors

import arcp
from arcp import Policy
from tests.doors.a2a_clients import BINDINGS, fold, reach, request, result, state, told
from tests.doors.app import TOKENS, report
from tests.support.waiting import collect, soon
from tests.teams import who_may
from tests.teams.company import small_company

__all__ = ["reach", "small_company"]

COLUMNS = ["list", "watch", "values", "input", "answer", "approve", "send", "cancel"]


async def allowed(action):
    try:
        await soon(action)
    except (errors.InvalidRequestError, errors.TaskNotFoundError) as error:
        assert error.data["code"] in ("PERMISSION_DENIED", "JOB_NOT_FOUND")
        return False
    return True


@pytest.mark.parametrize("binding", BINDINGS[:2])
async def test_who_may_do_what(small_company, reach, binding):
    async def refund(order: str, ctx: arcp.Context) -> None:
        await ctx.say("a line that is said")  # A2A shows no lines of the log.
        await who_may.refund(order, ctx)

    async def what_it_may(name):
        own, open, named = await who_may.stage(small_company)
        peer = await reach(small_company, "refund", name, binding)
        everything = ListTasksRequest(history_length=9, include_artifacts=True)
        listed = [
            one for one in (await peer.client.list_tasks(everything)).tasks if one.id == own.id
        ]
        assert await allowed(peer.get(own)) is bool(listed)
        seen = str([await peer.get(own)] if listed else [])
        assert seen == str(listed)
        linked = await peer.http.get(f"{peer.url}/tasks/{own.id}/text")
        may = {"list": bool(listed), "watch": "a line that is said" in seen}
        assert linked.is_success is may["watch"]
        may |= {"values": "a private word" in seen, "input": "A-17" in seen}
        for column, words, marks in [
            ("answer", "savings", {"questionId": open}),
            ("approve", "yes", {"questionId": named}),
            ("send", "more", {"inbox": True}),
        ]:
            may[column] = await allowed(peer.send(words, to=own, metadata=marks, wait=False))
        may["cancel"] = await allowed(peer.client.cancel_task(CancelTaskRequest(id=own.id)))
        assert ((await own.info()).status == "cancelled") is may["cancel"]
        await own.cancel()
        return may

    small_company.doors = ["a2a"]
    await small_company.start(refund, durable=True)
    expected = who_may.expected(COLUMNS)
    assert {name: await what_it_may(name) for name in expected} == expected


async def test_a_question_for_another_approver_is_told_to_the_owner(small_company, reach):
    async def pay(input, ctx):
        await ctx.ask("Pay?", bool, approvers=["approver"])
        await ctx.put_artifact("paid", name="receipt")
        return "a private result"

    small_company.doors = ["a2a"]
    await small_company.start(pay)
    alice, approver = [await reach(small_company, "pay", name) for name in ("alice", "approver")]
    task = await alice.send("go", id="1")
    assert state(task) == "auth_required"
    assert told(task)[0] == "The task waits for approver to answer: Pay?"
    with pytest.raises(errors.InvalidRequestError, match="only approver may answer"):
        await alice.send("yes", to=task)
    stream, updates = alice.streaming.send_message(request("go", id="1")), []
    while state(fold(updates)) != "auth_required":
        updates.append(await soon(anext(stream)))

    assert state(await approver.get(task)) == "input_required"
    for seen in (fold(await approver.stream("yes", to=task)), await approver.get(task)):
        assert (state(seen), list(seen.artifacts)) == ("completed", [])
    done = fold(updates + await collect(stream))
    assert result(done) == "a private result"
    path = f"{alice.url}/artifacts/{done.artifacts[0].artifact_id}"
    stranger = await reach(small_company, "pay", "stranger")
    assert [(await one.http.get(path)).status_code for one in (alice, stranger)] == [200, 404]


async def test_tokens_and_the_policy_decide_who_sees_a_card_and_runs(serve, reach):
    policy = {"alice": Policy(), "bob": Policy(agents=["echo"])}
    served = await serve(report, doors=["a2a"], tokens=TOKENS, policy=lambda who: policy[who.name])
    card = (await reach(served, "report", "alice-token")).card
    for token, status in [(None, 401), ("wrong", 401), ("bob-token", 403)]:
        with pytest.raises(AgentCardResolutionError) as raised:
            await reach(served, "report", token)
        assert raised.value.status_code == status
    for binding in BINDINGS[:2]:
        bob = await reach(served, "report", "bob-token", binding, card)
        with pytest.raises(errors.InvalidRequestError, match="does not let bob run"):
            await bob.send("tea")


NEEDS = {"tool.call": ["search"]}


@pytest.mark.parametrize(
    ("policy", "lease"), [(None, {}), (Policy(), {}), (Policy(lease={"tool.call": ["*"]}), NEEDS)]
)
async def test_a_task_gets_its_needs_only_from_a_policy(serve, reach, policy, lease):
    async def needy(input, ctx):
        return {"lease": dict(ctx.lease), "trace": ctx.trace_id}

    runtime = arcp.Runtime(policy=policy)
    runtime.agent(needs=NEEDS)(needy)
    peer = await reach(await serve(runtime, doors=["a2a"]), "needy")
    peer.http.headers["traceparent"] = f"00-{'ab' * 16}-{'cd' * 8}-01"
    assert result(await peer.send("go")) == {"lease": lease, "trace": "ab" * 16}
