import asyncio
import base64
import gc
import json
import logging

import pytest

import arcp
from arcp import events
from arcp.testing import ManualClock, sample_runtime
from tests.authority.upstreams import Keys
from tests.support.waiting import collect, first, soon, until

ANY = {"agent.delegate": ["*"]}


@pytest.fixture
def keys():
    return Keys()


@pytest.fixture
def vault(keys):
    return {"credentials": keys, "secret_key": "a secret key"}


async def test_a_key_is_issued_within_the_granted_lease_before_acceptance(stage, keys, vault):
    stage = await stage(policy=arcp.Policy(budget="USD:2"), **vault)
    held = await stage.start(lease={"model.use": ["fast/*"]}, budget="USD:5", expires_in=60)
    (request,), (credential,) = keys.requests, held.job.credentials
    assert (request.job_id, request.principal, request.budget) == (held.job.id, "local", {"USD": 2})
    assert (request.lease, request.expires_at is not None) == (held.job.lease, True)
    assert held.ctx.credentials == [credential] and keys.live == {credential.id: credential.value}


@pytest.mark.parametrize("end", ["success", "error", "cancelled", "timed_out", "expired"])
async def test_every_end_revokes_and_a_slow_upstream_holds_no_result(stage, keys, vault, end):
    clock = ManualClock()
    stage = await stage(clock=clock, **vault)
    limit = {"expires_in" if end == "expired" else "max_runtime": 60}
    held = await stage.start(lease=ANY, **limit)
    await stage.child(held)
    keys.may_revoke.clear()
    if end == "cancelled":
        await held.job.cancel()
    elif end in ("timed_out", "expired"):
        clock.advance(61)
    else:
        held.end(RuntimeError() if end == "error" else None)
    await collect(held.job.events())
    await until(lambda: len(keys.revocations) == 2)
    assert len(keys.live) == 2 and held.job.credentials == held.ctx.credentials == []
    keys.may_revoke.set()
    await until(lambda: not keys.live)


async def test_a_queued_job_keeps_its_key_until_it_ends(stage, store, keys, vault):
    stage = await stage(store=store, max_running=1, **vault)
    running = await stage.start()
    cancelled, queued = await stage.session.submit("held"), await stage.session.submit("held")
    await cancelled.cancel()
    await until(lambda: len(keys.live) == 2)
    running.end()
    started = await stage.next(queued)
    assert [one.value for one in started.ctx.credentials] == keys.values[2:]
    started.end()
    await until(lambda: not keys.live)


async def test_a_child_has_a_key_of_its_own_that_its_parent_does_not_see(stage, keys, vault):
    stage = await stage(**vault)
    parent = await stage.start(lease=ANY | {"model.use": ["*"]}, budget="USD:5", expires_in=60)
    child = await stage.child(parent, lease={"model.use": ["a"]}, budget="USD:1")
    wide, narrow = keys.requests
    assert (narrow.lease["model.use"], narrow.budget) == (["a"], {"USD": 1})
    assert narrow.expires_at == wide.expires_at
    assert (child.ctx.credentials[0].value, child.job.credentials) == (keys.values[1], [])
    with pytest.raises(arcp.PermissionDenied, match="cannot be passed on"):
        await parent.ctx.delegate("echo", {"key": keys.values[0]})


async def test_a_repeated_submit_gets_the_same_key(stage, store, keys, vault):
    stage = await stage(store=store, **vault)
    held = await stage.start(idempotency_key="once")
    again = await (await stage.served.connect()).submit("held", idempotency_key="once")
    assert again.credentials == held.job.credentials and len(keys.values) == 1


async def test_a_job_that_needs_no_key_gets_none(stage, keys, vault):
    async def issue(request):
        return None

    keys.issue = issue
    held = await (await stage(**vault)).start()
    assert held.job.credentials == held.ctx.credentials == []
    with pytest.raises(arcp.InvalidRequest, match="no credential"):
        await held.ctx.rotate_credential("cred_1")


async def test_a_rotation_kills_the_old_value_and_tells_the_submitter(stage, store, keys, vault):
    held = await (await stage(store=store, **vault)).start(budget="USD:5")
    (old,) = held.ctx.credentials
    await held.ctx.spend(2)
    new = await held.ctx.rotate_credential(old.id)
    assert (new.id, new.value, keys.requests[1].budget) == (old.id, keys.values[1], {"USD": 3})
    await until(lambda: list(keys.live.values()) == [new.value])
    await until(lambda: held.job.credentials == held.ctx.credentials == [new])
    keys.issue_error = OSError
    with pytest.raises(arcp.InternalError):
        await held.ctx.rotate_credential(old.id)
    await until(lambda: list(keys.live.values()) == [new.value])
    held.end()
    await until(lambda: not keys.live)


@pytest.mark.parametrize("issued_for", ["rotation", "child"])
async def test_a_job_that_ends_while_a_key_is_issued_leaves_none(stage, keys, vault, issued_for):
    held = await (await stage(**vault)).start(lease=ANY)
    keys.may_answer.clear()
    ctx = held.ctx
    issuing = asyncio.ensure_future(
        ctx.delegate("held") if issued_for == "child" else ctx.rotate_credential(*keys.live)
    )
    await until(lambda: len(keys.values) == 2)
    await held.job.cancel()
    keys.may_answer.set()
    with pytest.raises(arcp.Cancelled):
        await soon(issuing)
    await until(lambda: not keys.live)


@pytest.mark.parametrize("fault", ["raises", "stalls"])
async def test_a_failed_issue_refuses_that_submit_and_leaks_nothing(
    serve, keys, vault, fault, caplog
):
    served = await serve(limits=arcp.Limits(credential_timeout=0.2), **vault)
    session = await served.connect()
    keys.issue_error = OSError
    if fault == "stalls":
        keys.may_answer.clear()
    cause = "credential_timeout" if fault == "stalls" else "OSError"
    with pytest.raises(arcp.InternalError, match=cause) as refusal:
        await session.submit("echo")
    await until(lambda: not keys.live)
    assert keys.values[0] not in caplog.text + str(refusal.value)
    assert await collect(session.jobs()) == []
    keys.issue_error = None
    keys.may_answer.set()
    assert await soon(session.invoke("echo", 1)) == 1


async def test_a_slow_issue_holds_up_no_ping_or_cancel_and_keeps_the_order(serve, keys, vault):
    raw = await (await serve(**vault)).raw()
    running = await raw.submit("sleep", {"seconds": 600})
    keys.may_answer.clear()
    await raw.send("job.submit", {"agent": "echo", "input": None})
    await until(lambda: len(keys.values) == 2)
    keys.may_answer, slow = asyncio.Event(), keys.may_answer
    keys.may_answer.set()
    await raw.send("job.submit", {"agent": "ticker", "input": {}})
    await raw.settle()
    await raw.send("job.cancel", job_id=running["job_id"])
    await raw.expect("job.cancelled")
    assert len(raw.of_type("job.accepted")) == 1
    slow.set()
    accepted = [await raw.expect("job.accepted") for _ in range(2)]
    assert [frame["payload"]["agent"] for frame in accepted] == ["echo@1", "ticker@1"]


async def test_a_failing_revocation_is_shown_and_retried_after_a_crash(crash, keys, vault, caplog):
    clock = ManualClock()
    before = await crash(clock=clock, **vault)
    keys.revoke_error = OSError
    await soon(before.session.invoke("echo"))

    def shown():
        clock.advance(1)
        return before.served.node.stats.unrevoked == 1 and len(keys.revocations) > 1

    await until(shown)
    assert f"cannot revoke credential {keys.requests[0].id}" in caplog.text
    assert keys.values[0] not in caplog.text
    await crash(before, clock=clock, **vault)
    keys.revoke_error = None
    await until(lambda: clock.advance(60) or not keys.live)


async def test_keys_of_running_queued_and_half_accepted_jobs_across_a_crash(crash, keys, vault):
    clock = ManualClock()
    before = await crash(max_running=1, clock=clock, **vault)
    await before.start()
    queued = await before.session.submit("held")
    keys.may_answer.clear()
    keys.may_revoke.clear()
    half = asyncio.ensure_future(before.session.submit("held"))
    await until(lambda: len(keys.values) == 3)
    after = await crash(before, clock=clock, **vault)
    keys.may_revoke.set()
    with pytest.raises(arcp.Unavailable):
        await soon(half)
    started = await after.next()
    assert (started.ctx.job_id, started.ctx.credentials[0].value) == (queued.id, keys.values[1])
    await until(lambda: clock.advance(5) or list(keys.live.values()) == [keys.values[1]])
    started.end()
    await until(lambda: not keys.live)


@pytest.mark.parametrize("secret_key", ["a secret key", "another"])
async def test_a_retried_job_has_one_live_key_if_it_can_be_unsealed(crash, keys, vault, secret_key):
    before = await crash(retries=1, **vault)
    held = await before.start()
    rotated = await held.ctx.rotate_credential(*keys.live)
    await until(lambda: len(keys.live) == 1)
    after = await crash(before, retries=1, **vault | {"secret_key": secret_key})
    if secret_key == "another":
        with pytest.raises(arcp.InternalError, match="another secret_key"):
            await soon(await after.session.subscribe(held.job.id))
    else:
        retried = await after.next()
        (credential,) = retried.ctx.credentials
        # In a cluster the first attempt may only be cut off, so its value is replaced.
        assert (credential == rotated) is not after.served.node.store.shared
        await until(lambda: list(keys.live.values()) == [credential.value])
        retried.end()
    await until(lambda: not keys.live)


async def test_a_runtime_in_memory_revokes_every_key_before_it_stops(keys, vault):
    revoke = keys.revoke

    async def slowly(id):
        await asyncio.sleep(0.05)
        await revoke(id)

    keys.revoke = slowly
    async with sample_runtime(max_running=1, **vault).connect() as session:
        await session.invoke("echo")
        await asyncio.gather(*(session.submit("sleep", {"seconds": 600}) for _ in range(100)))
    assert len(keys.values) == 101 and not keys.live


async def test_a_revocation_under_way_is_finished_before_the_runtime_stops(
    sqlite_store, keys, vault
):
    keys.may_revoke.clear()
    async with sample_runtime(store=sqlite_store, **vault).connect() as session:
        await session.invoke("echo")
        await until(lambda: keys.revocations)
        asyncio.get_running_loop().call_later(0.2, keys.may_revoke.set)
    assert not keys.live


async def test_a_database_needs_a_secret_key(serve, sqlite_store, keys):
    with pytest.raises(arcp.InvalidRequest, match="secret_key"):
        await serve(store=sqlite_store, credentials=keys)


async def careless(way: str, ctx):
    key = ctx.credentials[0]
    old, value = key.value, (await ctx.rotate_credential(key.id)).value
    text = f"old {old}, new {value}, {ctx.credentials!r}"
    match way:
        case "events":
            await ctx.log(text)
            await ctx.thought(text)
            await ctx.status(text, text)
            await ctx.metric("m", 1, dimensions={text: text})
            await ctx.emit(f"x-vendor.acme.{value}", {text: [text, key]})
        case "result":
            return {"text": text}
        case "stream":
            await ctx.write(text)
        case "binary stream":
            await ctx.write(text.encode())
        case "exception":
            raise RuntimeError(text)
        case "error":
            raise arcp.InvalidRequest(text, details={"text": text})
        case "step":
            await ctx.step("step", str, text)
        case "question":
            await ctx.ask(text, timeout=0.01)
        case "tool":
            await ctx.call_tool("repeat", {"text": text})
        case "denial":
            ctx.authorize("model.use", text)
        case "child":
            await (await ctx.delegate("careless", "result"))
        case "child's input":
            await (await ctx.delegate("echo", text))
    return None


WAYS = ["events", "result", "stream", "binary stream", "exception", "error", "step", "question"]
WAYS += ["tool", "denial", "child", "child's input"]


@pytest.mark.parametrize("way", WAYS)
async def test_a_value_is_in_no_frame_log_line_or_store_file_but_the_submitters(
    serve, sqlite_store, tmp_path, keys, vault, caplog, way
):
    caplog.set_level(logging.DEBUG, "arcp")
    tokens, policy = {"a": "alice", "b": "bob"}, arcp.Policy(watch="*")
    runtime = sample_runtime(store=sqlite_store, tokens=tokens, policy=policy, **vault)
    runtime.agent(retries=1)(careless)
    runtime.tool(name="repeat")(lambda text: text)
    served = await serve(runtime)
    submitter, *observers = [await served.raw(token=token) for token in "aaba"]
    keys.may_revoke.clear()
    accepted = await submitter.submit("careless", way, lease_request=ANY | {"tool.call": ["*"]})
    job_id = accepted["job_id"]

    async def watch(raw, job_id):
        await raw.send("session.list_jobs")
        await raw.send("job.subscribe", {"job_id": job_id, "history": True})
        while (await raw.expect("job.result", "job.error"))["job_id"] != job_id:
            pass

    await asyncio.gather(*(watch(raw, job_id) for raw in observers[:2]))
    for request in keys.requests[::2]:
        await watch(observers[2], request.job_id)
    while (await submitter.expect("job.result", "job.error"))["job_id"] != job_id:
        pass
    keys.may_revoke.set()

    bodies = [frame["payload"].get("body", {}) for frame in submitter.frames]
    assert keys.values[0] == accepted["payload"]["credentials"][0]["value"]
    assert keys.values[1] in [body.get("value") for body in bodies]
    places = {f"observer {n}": json.dumps(raw.frames) for n, raw in enumerate(observers)}
    places["decoded chunks"] = str(
        [base64.b64decode(body["data"]) for body in bodies if body.get("encoding") == "base64"]
    )
    places["log"] = caplog.text
    places |= {path.name: path.read_bytes().decode("latin-1") for path in tmp_path.iterdir()}
    assert any(job_id in text for name, text in places.items() if name.startswith("jobs.db"))
    assert [name for name, text in places.items() for value in keys.values if value in text] == []


async def test_a_client_keeps_no_value_past_the_jobs_end(stage, vault):
    held = await (await stage(**vault)).start()
    (given,) = held.job.credentials
    held.end()
    await soon(held.job)
    assert [one for one in gc.get_referrers(given) if isinstance(one, list)] == []


async def test_no_repr_and_no_observers_handle_has_a_value(stage, keys, vault):
    stage = await stage(**vault)
    held = await stage.start()
    watched = await (await stage.served.connect()).subscribe(held.job.id)
    await held.ctx.rotate_credential(*keys.live)
    rotations = [await first(job, events.Status) for job in (watched, held.job)]
    shown = repr([held.job, held.job.credentials, await held.job.info(), keys.requests, rotations])
    assert watched.credentials == [] and not any(value in shown for value in keys.values)
