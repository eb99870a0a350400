"""The HTTP door's operations."""

import asyncio
import hashlib
import os

import httpx
import pytest

import arcp
from arcp.testing import ManualClock
from tests.doors.app import report
from tests.doors.web import Web, events_in, problem, web
from tests.support.waiting import soon, until
from tests.teams.company import company, ids
from tests.teams.who_may import expected, refund, stage

__all__ = ["company", "web"]


async def test_a_job_is_submitted_described_listed_and_deleted(web, store):
    api = await web(store=store)
    options = {"labels": {"order": "A-17"}, "budget": "USD:1.10", "lease": {"tool.call": "x"}}
    reply = await api.post("jobs", json={"agent": "echo", "input": "é", "ttl": 60, **options})
    info = reply.json()
    assert (reply.status_code, info["agent"], info["labels"]) == (202, "echo@1", options["labels"])
    assert info["lease"] == {"tool.call": ["x"], "cost.budget": ["USD:1.10"]}
    job = reply.headers["location"]
    assert job == f"{api.served.root}api/jobs/{info['id']}"
    assert await api.read(f"{job}/result") == await api.read(f"{job}/input") == "é"
    assert (await api.read(job))["status"] == "success"
    assert (await api.read(job)).keys() == set(arcp.JobInfo.__struct_fields__)
    other = await api.submit("echo")
    first = await api.read("jobs", limit=1)
    second = await api.read("jobs", cursor=first["next_cursor"])
    assert [f"jobs/{first['jobs'][0]['id']}", second["next_cursor"]] == [other, None]
    labelled = await api.read("jobs", label="order=A-17", status=["success", "error"])
    assert labelled["jobs"] == second["jobs"] == [await api.read(job)]
    assert (await api.delete(job)).status_code == 204
    problem(await api.get(job), 410, "JOB_NOT_FOUND")


async def test_values_stay_exact(web):
    api = await web()
    value = '{"big": 123456789012345678901234567890,\r\n"text": "a\\nb\u2028"}'
    body = f'\ufeff{{"input": {value}, "agent": "echo"}}'
    job = f"jobs/{(await api.post('jobs/', content=body)).json()['id']}"
    assert (await api.get(f"{job}/input")).text == value
    result = {"big": 123456789012345678901234567890, "text": "a\nb\u2028"}
    assert await api.read(f"{job}/result") == (await api.events(job))[-1]["result"] == result


async def test_a_large_value_goes_in_and_comes_back(web):
    api, value = await web(), ["x" * 1000] * 3000
    job = await api.submit("echo", value)
    assert await api.read(f"{job}/result") == await api.read(f"{job}/input") == value


async def test_a_key_gives_its_first_job(web):
    api, body = await web(), {"agent": "echo", "input": 1}
    replies = await asyncio.gather(
        *(api.post("jobs", json=body, headers={"Idempotency-Key": key}) for key in ("k", '"k"')),
        api.post("jobs", json=body | {"idempotency_key": "k"}),
    )
    (id,) = {reply.json()["id"] for reply in replies}
    other = await api.post("jobs", json={"agent": "echo"}, headers={"Idempotency-Key": "k"})
    problem(other, 422, "DUPLICATE_KEY")
    assert other.json()["details"] == {"job_id": id}
    again = [await api.post(f"jobs/{id}/rerun", headers={"Idempotency-Key": "r"}) for _ in "12"]
    assert again[0].json()["id"] == again[1].json()["id"] != id
    assert api.served.node.stats.accepted == 2


async def test_a_job_that_expires_at_once_is_still_accepted(web):
    await (await web()).submit("echo", ttl=0)


async def test_a_trace_goes_on(web):
    api, trace = await web(), "ab" * 16
    headers = {"traceparent": f"00-{trace}-{'cd' * 8}-01"}
    reply = await api.post("jobs", json={"agent": "echo"}, headers=headers)
    assert reply.json()["trace_id"] == trace


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "missing required field `agent`"),
        (b"[]", "Expected `object`"),
        (b"agent=echo", "not JSON"),
        (b'{"agent": "echo", "input": {', "truncated"),
        (b'{"agent": "echo", "inputs": 1}', "`inputs`; it takes agent, input, lease"),
        (b'{"agent": "echo", "input": "\xe9"}', "the input"),
        ('{"agent": "echo"}'.encode("utf-16"), "save it as UTF-8"),
        (b'{"agent": "echo", "ttl": "1h"}', "$.ttl"),
        (b'{"agent": "echo", "budget": "lots"}', "lots"),
        (b'{"agent": "echo", "start_at": "2040-01-01"}', "time zone"),
        (b'{"agent": "echo", "trace_id": "x"}', "trace_id"),
        (b'{"agent": "echo", "idempotency_key": "\\u0000"}', "idempotency_key"),
        (b'{"agent": "report", "input": 3}', "the input of report"),
        (b'{"agent": "%b"}' % (b"a" * 2000), "field_length"),
        (b'{"agent": "echo", "lease": {"x": [%b""]}}' % (b'"",' * 30_000), "field_items"),
        (b'{"agent": "echo", "input": %b}' % (b"[" * 300 + b"]" * 300), "depth"),
        (b'{"agent": "echo", "input": %b' % (b"[" * 100_000), "depth"),
        (b'{"agent": "echo", "ttl": %b' % (b"[" * 10_000), "depth"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_bad_submit_is_told_why(web, body, cause):
    api = await web(report)
    assert cause in problem(await api.post("jobs", content=body), 400)
    assert api.served.node.stats.accepted == 0


async def test_other_mistakes_are_told_too(web):
    api = await web()
    job = await api.submit("sleep", {"seconds": 60})
    problem(await api.post("jobs", json={"agent": "nobody"}), 404, "AGENT_NOT_AVAILABLE")
    problem(await api.get("jobs/%00/result"), 404, "JOB_NOT_FOUND")
    problem(await api.get("artifacts/%00"), 404, "ARTIFACT_NOT_FOUND")
    assert "openapi.json" in problem(await api.get("job"), 404)
    wrong = await api.put("jobs")
    assert problem(wrong, 405) and wrong.headers["allow"] == "POST, GET"
    for path, cause in {
        "jobs?state=done": "it takes status,",
        "jobs?status=done": "use pending, running",
        "jobs?limit=1&limit=2": "more than once",
        "jobs?label=x": "KEY=VALUE",
        "jobs?agent=%00": "$.agent",
        "jobs?agent=%ff": "cannot be read",
        "jobs?cursor=x": "not a cursor",
        f"{job}/result?timeout=nan": "$.timeout",
    }.items():
        assert cause in problem(await api.get(path), 400)
    late = await api.post(f"{job}/answer", json={"request_id": "ask_1", "value": 1})
    assert "no open question" in problem(late, 409)
    assert "`value`" in problem(await api.post(f"{job}/send", json={}), 400)


async def test_a_result_is_waited_for_until_its_timeout(web):
    api = await web()
    job = await api.submit("ask", "Well?")
    question = await api.question(job)
    waiting = asyncio.create_task(api.read(f"{job}/result"))
    early = await api.get(f"{job}/result", params={"timeout": 0})
    assert (early.status_code, early.json()["questions"]) == (202, [question["request_id"]])
    assert (question["prompt"], question["answerable"]) == ("Well?", True)
    answer = {"request_id": question["request_id"], "value": "yes"}
    for _ in range(2):  # A retry does no harm.
        assert (await api.post(f"{job}/answer", json=answer)).status_code == 204
    assert await soon(waiting) == await api.read(f"{job}/result", timeout=0) == {"answer": "yes"}


async def test_a_failed_job_is_told_from_a_failed_request(web):
    async def declines(input):
        raise arcp.ARCPError("no stock", code="OUT_OF_STOCK", details={"item": 7})

    api = await web(declines)
    job = await api.submit("declines")
    reply = await api.get(f"{job}/result")
    assert problem(reply, 424, "OUT_OF_STOCK") == "no stock"
    errors = reply.json(), (await api.read(job))["error"], (await api.events(job))[-1]["error"]
    assert [(one["details"], one["retryable"]) for one in errors] == [({"item": 7}, False)] * 3
    assert "has ended as error" in problem(await api.post(f"{job}/cancel"), 409)
    job = await api.submit("sleep", {"seconds": 60})
    for _ in range(2):
        assert (await api.post(f"{job}/cancel", json={"reason": "enough"})).status_code == 204
    assert problem(await api.get(f"{job}/result"), 424, "CANCELLED") == "enough"


async def rows(input, ctx):
    await ctx.write("a,b\n", content_type="text/csv")
    await ctx.write(await ctx.receive())


@pytest.mark.parametrize("fails", [False, True])
async def test_a_streamed_result_comes_as_it_is_written(web, fails):
    api = await web(rows)
    job = await api.submit("rows")
    async with api.stream("GET", f"{job}/result") as reply:
        pieces = reply.aiter_bytes()
        assert (reply.headers["content-type"], await anext(pieces)) == ("text/csv", b"a,b\n")
        if fails:
            await api.post(f"{job}/cancel")
            with pytest.raises(httpx.TransportError):
                await anext(pieces)
            return
        await api.post(f"{job}/send", json={"value": "1,2\n"})
        assert [piece async for piece in pieces] == [b"1,2\n"]
    later = await api.get(f"{job}/result")
    assert (later.text, later.headers["content-length"]) == ("a,b\n1,2\n", "8")
    assert later.headers["content-type"] == "text/csv"


async def test_a_message_with_a_key_comes_once(web):
    async def pair(input, ctx):
        return [await ctx.receive(int), await ctx.receive(int)]

    api = await web(pair)
    job = await api.submit("pair")
    for key, value in (("a", 1), ("a", 1), ("b", 2)):
        sent = await api.post(
            f"{job}/send", json={"value": value}, headers={"Idempotency-Key": key}
        )
        assert sent.status_code == 204
    assert await api.read(f"{job}/result") == [1, 2]


async def test_events_have_the_fields_that_python_gets_and_resume(web):
    async def busy(input, ctx):
        await ctx.log("one\n\nevent: end")
        await ctx.status("planning")
        await ctx.say("Hello")
        await ctx.emit("x-vendor.acme.seen", {"kind": "cat"})
        await ctx.ask("Well?")
        await ctx.write(b"\xff")

    api = await web(busy)
    job = await api.submit("busy")
    answer = {"request_id": (await api.question(job))["request_id"], "value": "yes"}
    await api.post(f"{job}/answer", json=answer)
    seen = await api.events(job)
    names = "log status text vendor input_required input_answered result_chunk result_chunk end"
    assert [one["event"] for one in seen] == names.split()
    assert [one["id"] for one in seen] == [str(n) for n in range(1, 10)]
    assert all(one["ts"] for one in seen)
    assert (seen[0]["message"], seen[2]["text"]) == ("one\n\nevent: end", "Hello")
    assert (seen[3]["kind"], seen[3]["body"]) == ("x-vendor.acme.seen", {"kind": "cat"})
    assert (seen[4]["prompt"], seen[5]["value"], seen[6]["data"]) == ("Well?", "yes", "/w==")
    assert (seen[8]["status"], seen[8]["size"]) == ("success", 1)
    resumed = await api.events(job, headers={"Last-Event-ID": "4"}, params={"after": 1})
    assert resumed == await api.events(job, params={"after": 4}) == seen[4:]
    path = f"{job}/events"
    assert (await api.get(path, headers={"Last-Event-ID": "9"})).status_code == 204
    problem(await api.get(path, headers={"Last-Event-ID": "10"}), 410, "RESUME_WINDOW_EXPIRED")
    problem(await api.get(path, headers={"Last-Event-ID": "-1"}), 400)


async def test_a_silent_stream_is_kept_alive(web, monkeypatch):
    monkeypatch.setattr("arcp.runtime.doors.http.streams._KEEP_ALIVE", 0.01)
    api = await web()
    job = await api.submit("sleep", {"seconds": 60})
    async with api.stream("GET", f"{job}/events") as reply:
        lines = reply.aiter_lines()
        assert [await anext(lines) for _ in range(3)] == ["retry: 1000", ":", ":"]
        await lines.aclose()


@pytest.mark.parametrize("path", ["events", "result"])
async def test_a_caller_that_leaves_keeps_its_job_and_holds_nothing(web, path):
    api = await web()
    job, node = await api.submit("sleep", {"seconds": 60}), api.served.node
    await until(lambda: not node.open_requests)
    waiting = asyncio.create_task(api.get(f"{job}/{path}"))
    await until(lambda: node.open_requests)
    waiting.cancel()
    await until(lambda: not node.open_requests)
    assert (await api.read(job))["status"] == "running"


async def test_a_stream_hears_that_the_runtime_stops(company, stack):
    company.doors = ["http"]
    await company.start(report, durable=True)
    api = await stack.enter_async_context(Web(company.root, "alice"))
    job = await api.submit("report", "bees")
    await api.question(job)
    calls = asyncio.gather(api.get(f"{job}/events"), api.get(f"{job}/result"))
    await until(lambda: company.node.open_requests == 2)
    await company.stop()
    events, result = await soon(calls)
    last = events_in(events.text)[-1]
    assert (last["event"], last["id"], last["error"]["retryable"]) == ("interrupted", None, True)
    assert problem(result, 503, "INTERNAL_ERROR") and result.headers["retry-after"]


async def test_a_job_is_followed_and_answered_on_another_node(web, postgres_store):
    first = await web(report, store=postgres_store)
    job = await first.submit("report", "bees")
    second = await web(store=postgres_store)
    following = asyncio.create_task(second.events(job))
    answer = {"request_id": (await second.question(job))["request_id"], "value": "Hive"}
    await second.post(f"{job}/answer", json=answer)
    assert await soon(following) == await first.events(job)


async def test_a_file_goes_up_and_comes_down_in_pieces(web, store):
    api, data = await web(store=store, limits=arcp.Limits(frame_size=200_000)), os.urandom(700_000)

    async def pieces():
        for start in range(0, len(data), 100_000):
            yield data[start : start + 100_000]

    params = {"name": 'Größe "1".html', "sha256": hashlib.sha256(data).hexdigest()}
    kind = {"Content-Type": "text/html"}
    stored = await api.post("artifacts", content=pieces(), params=params, headers=kind)
    assert (stored.status_code, stored.json()["size"]) == (201, len(data))
    url = stored.headers["location"]
    whole = await api.get(url)
    assert (whole.content, whole.headers["content-type"]) == (data, "text/html")
    assert whole.headers["content-disposition"] == (
        "attachment; filename=\"Gr__e _1_.html\"; filename*=UTF-8''Gr%C3%B6%C3%9Fe%20%221%22.html"
    )
    assert whole.headers["content-security-policy"].startswith("sandbox")
    for asked, part in (("300000-", data[300_000:]), ("5-300000", data[5:300_001]), ("9-1", data)):
        assert (await api.get(url, headers={"Range": f"bytes={asked}"})).content == part
    assert (await api.get(url, headers={"Range": "bytes=700000-"})).status_code == 416
    assert (await api.head(url)).headers["content-length"] == "700000"
    assert (await api.delete(url)).status_code == 204
    problem(await api.get(url), 404, "ARTIFACT_NOT_FOUND")
    empty = await api.post("artifacts")
    assert (await api.get(empty.headers["location"])).content == b""


async def test_an_upload_that_is_refused_leaves_nothing(web):
    limits = arcp.Limits(artifact_size=600_000)
    api = await web(limits=limits, clock=ManualClock())
    assert "artifact_size" in problem(await api.post("artifacts", content=bytes(900_000)), 413)
    zipped = await api.post("artifacts", content=b"x", headers={"Content-Encoding": "gzip"})
    assert "Content-Encoding" in problem(zipped, 415)
    wrong = await api.post("artifacts?sha256=00", content=bytes(500_000))
    assert "sha256" in problem(wrong, 400)
    assert "--data-binary" in problem(await api.post("artifacts", files={"f": b"x"}), 415)
    assert "plain file name" in problem(await api.post("artifacts?name=../x"), 400)
    node = api.served.node

    async def is_empty():
        await node.sweep()
        return not await node.store.database.rows("SELECT 1 FROM arcp_pieces")

    await until(is_empty)


async def test_an_agents_content_type_cannot_add_a_header(web):
    async def sly(input, ctx):
        ref = await ctx.put_artifact("x", content_type="text/plain\r\nSet-Cookie: a=b")
        await ctx.write(ref.uri, content_type="text/plain\r\nSet-Cookie: a=b")

    api = await web(sly)
    result = await api.get(f"{await api.submit('sly')}/result")
    file = await api.get(f"artifacts/{result.text.rpartition('/')[2]}")
    assert {one.headers["content-type"] for one in (result, file)} == {"application/octet-stream"}


async def test_who_may_do_what(company):
    company.doors = ["http"]
    await company.start(refund, durable=True)
    assert {name: await what_it_may(company, name) for name in expected()} == expected()


async def what_it_may(company, name):
    own, open, named = await stage(company)
    job = f"jobs/{own.id}"

    async def allowed(method, path="", **body):
        reply = await api.request(method, job + path, json=body or None)
        assert reply.is_success or reply.status_code in (403, 404), reply.text
        return reply.is_success

    async with Web(company.root, name) as api:
        may = {"list": own.id in [one["id"] for one in (await api.read("jobs"))["jobs"]]}
        assert await allowed("GET") is may["list"]
        asked = (await api.read(f"{job}/questions"))["questions"] if may["list"] else []
        may["input"] = await allowed("GET", "/input")
        may["answer"] = await allowed("POST", "/answer", request_id=open, value="savings")
        may["approve"] = await allowed("POST", "/answer", request_id=named, value=True)
        offered = {one["request_id"] for one in asked if one["answerable"]}
        assert (open in offered, named in offered) == (may["answer"], may["approve"])
        may["send"] = await allowed("POST", "/send", value="more")
        may["cancel"] = await allowed("POST", "/cancel")
        assert ((await own.info()).status == "cancelled") is may["cancel"]
        await own.cancel()
        seen = (await api.get(f"{job}/events")).text
        may["watch"], may["values"] = "a line of the log" in seen, "a private word" in seen
        assert ((await api.get(f"{job}/result")).status_code == 424) is may["watch"]
        may["rerun"] = await allowed("POST", "/rerun")
        may["delete"] = await allowed("DELETE")
    assert (own.id in await ids(company.session)) is not may["delete"]
    return may
