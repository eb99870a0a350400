"""client.js as a user's own page calls it."""

import asyncio
import re
import runpy
from contextlib import AsyncExitStack, suppress
from typing import get_args

import pytest
from fastapi import FastAPI
from playwright.async_api import expect

import arcp
from arcp import console, events
from arcp.testing import sample_runtime
from tests.console.own_page import own
from tests.console.using import HUGE, button, download
from tests.hosting.web import under_uvicorn
from tests.support.serving import ROOT
from tests.teams.company import ids, small_company
from tests.teams.who_may import expected, refund, stage

__all__ = ["own", "small_company"]

MODULE, TYPES = (console.files()[path].body.decode() for path in ("/client.js", "/client.d.ts"))


def camel(name):
    return re.sub(r"_(.)", lambda found: found[1].upper(), name)


def declared():
    """The text of each type of client.d.ts."""
    bare = re.sub(r"/\*\*.*?\*/", "", TYPES)
    return dict(re.findall(r"^export type (\w+)(?:<.*?>)? =(.*?);\n(?=\n|\Z)", bare, re.S | re.M))


def members(name):
    return set(re.findall(r"^  (?:readonly )?(\w+)", declared()[name], re.M))


def test_the_module_has_the_declared_types_and_no_import():
    comments = re.sub(r"\n \*(?!/)", "", MODULE.partition("@typedef {any} Wire")[0])
    in_module = {name: text for text, name in re.findall(r"@typedef {(.*)} (\w+)\s+\*/", comments)}

    def squeezed(types):
        return {name: "".join(text.split()) for name, text in types.items()}

    assert squeezed(in_module) == squeezed(declared())
    assert len(in_module) == TYPES.count("export type")
    assert not re.search(r"\bimport\b(?!\.meta)|\b(document|window)\.", MODULE)


def test_the_types_have_the_fields_of_the_python_client():
    def fields(kind):
        return {camel(name) for name in kind.__struct_fields__} - {"ts"}

    union = re.findall(r'kind: "(\w+)";(.*?)}', declared()["JobEvent"], re.S)
    table = re.findall(r'^  \["(\w+)", \[(.*)\]\],', MODULE, re.M)
    known = {one.kind: fields(one) for one in get_args(events.Event) if one is not events.Unknown}
    assert {kind: set(re.findall(r"(\w+)\??:", text)) for kind, text in union} == known
    assert {kind: set(re.findall(r"\w+", camel(text))) for kind, text in table} == known
    assert members("JobInfo") == fields(arcp.JobInfo)
    assert members("AgentInfo") == fields(arcp.AgentInfo)


@pytest.mark.parametrize("way", ["serve", "asgi", "mount"])
async def test_a_page_and_its_worker_reach_the_runtime_that_served_it(own, way):
    runtime, app = sample_runtime(origins=[own.origin]), FastAPI()
    async with AsyncExitStack() as stack:
        if way == "serve":
            url = (await stack.enter_async_context(runtime.serve("127.0.0.1", 0))).url
        elif way == "asgi":
            url = f"ws://{await stack.enter_async_context(under_uvicorn(runtime.asgi()))}/arcp"
        else:
            runtime.mount(app, "/my/agents")
            url = f"ws://{await stack.enter_async_context(under_uvicorn(app))}/my/agents/arcp"
        await own.open(url)
        got = await own(
            """
            const root = url.replace("ws", "http").slice(0, -"arcp".length);
            const code = `import { connect } from "${root}client.js";
              postMessage(await (await (await connect()).submit("echo", "worker")).result());`;
            const blob = new Blob([code], { type: "text/javascript" });
            const worker = new Worker(URL.createObjectURL(blob), { type: "module" });
            const { data } = await new Promise((resolve) => (worker.onmessage = resolve));
            worker.terminate();
            const named = await connect({ url: root });
            const job = await named.submit("echo", "page");
            const types = await (await fetch(`${root}client.d.ts`)).text();
            const results = [data, await job.result(), types];
            await Promise.all([session.close(), named.close()]);
            return [results, Object.keys(session), Object.keys(job)];
            """,
            url=url,
        )
    assert got[0] == ["worker", "page", TYPES]
    assert (set(got[1]), set(got[2])) == (members("Session"), members("Job"))


async def test_a_page_of_an_origin_that_is_not_listed_is_told_so(serve, own):
    await own.open((await serve()).url, None)
    error = await own("return failure(connect())")
    assert (error["code"], error["retryable"]) == ("UNAVAILABLE", True)
    assert f"--origin {own.origin}" in error["message"]


async def test_each_option_and_each_call_has_its_effect(serve, own):
    async def varied(input, ctx):
        await ctx.log("a line")
        await ctx.progress(1, total=2)
        await ctx.status("rewind")
        await ctx.emit("x-vendor.acme.found", {"line_number": 7})
        await ctx.say(await ctx.receive())
        raise arcp.ARCPError("sold out", code="OUT_OF_STOCK", details={"item": "tea"})

    served = await serve(varied, origins=[own.origin])
    await own.open(served.url)
    info, same, found, later = await own("""
        const options = {
          lease: { "tool.call": ["a"] }, budget: { USD: 1.5 }, expiresIn: 60, maxRuntime: 50,
          ttl: 40, priority: 3, labels: { order: "A-17" }, idempotencyKey: "once",
          traceId: `00-${"a".repeat(32)}-${"b".repeat(16)}-01`, delay: null,
        };
        job = await session.submit("varied", { n: 1 }, options);
        const again = await session.submit("varied", { n: 1 }, options);
        const later = await session.submit("echo", 1, { startAt: new Date(Date.now() + 6e5) });
        const filter = { labels: options.labels, createdAfter: new Date(0) };
        const found = await all(session.jobs(filter));
        await later.cancel();
        await later.cancel();
        return [await job.info(), again.id, found.map(({ id }) => id), await later.info()];
    """)
    assert set(info) == members("JobInfo") and [same] == found == [info["id"]]
    assert info["lease"] == {"tool.call": ["a"], "cost.budget": ["USD:1.5"]}
    assert (info["budget"], info["traceId"]) == ({"USD": "1.5"}, "a" * 32)
    assert (info["expiresAt"] - info["createdAt"]).total_seconds() == pytest.approx(60, abs=1)
    assert (later["status"], later["startedAt"]) == ("cancelled", None) and later["startAt"]

    seen, recent, error, input, rerun, gone, nodes = await own("""
        await first(job, "x-vendor.acme.found");
        const recent = await session.subscribe(job.id, { history: false });
        await job.send("hello");
        const bare = async (job) => (await all(job.events())).map(({ ts, ...rest }) => rest);
        const got = [await bare(job), await bare(recent), await failure(job.result())];
        got.push(await job.input(), (await (await job.rerun()).info()).rerunOf);
        await job.delete();
        const { nodes } = await session.request("x-vendor.arcp.list_nodes");
        return [...got, await failure(job.info()), nodes.length];
    """)
    assert seen == [
        {"kind": "log", "level": "info", "message": "a line"},
        {"kind": "progress", "current": 1, "total": 2},
        {"kind": "status", "phase": "rewind"},
        {"kind": "x-vendor.acme.found", "body": {"line_number": 7}},
        {"kind": "message_received", "value": "hello"},
        {"kind": "text", "text": "hello"},
    ]
    assert recent == seen[-2:]
    assert (error["code"], error["message"]) == ("OUT_OF_STOCK", "sold out")
    assert (error["retryable"], error["details"]) == (False, {"item": "tea"})
    assert (input, rerun, gone["code"], nodes) == ({"n": 1}, info["id"], "JOB_EXPIRED", 1)
    assert await own("return session.agents.find(({ name }) => name === 'ticker').inputSchema")


@pytest.mark.parametrize("base64", ["native", "lacking"])
async def test_values_results_and_files_come_back_as_they_were(serve, own, base64):
    async def successor(number: int) -> list[int]:
        return [number + 1] * 100_000  # It is too large to be inline.

    async def words(input):
        for word in ("\ufeffhé", "llo"):
            yield word

    await own.open((await serve(successor, words, origins=[own.origin])).url)
    if base64 == "lacking":
        await own("delete Uint8Array.fromBase64; delete Uint8Array.prototype.toBase64")
    got = await own(f"""
        const run = async (...request) => (await session.submit(...request)).result();
        const text = 'a\\\\" 12345678901234567890 😀\\\\';
        const value = [{HUGE}n, text, -(10n ** 30n), 2 ** 53 - 1, 0.1 + 0.2, 1e300];
        value.push(2 ** 60, -1e20);
        const job = await session.submit("echo", value);
        const isSame = (list) => value.every((one, index) => one === list[index]);
        const many = await run("successor", {HUGE}n);

        const blob = await session.submit("blob", {{ bytes: 5e6 }});
        const [whole, pieces] = [await blob.result(), await all(blob.stream())];
        const progress = [];
        const onProgress = (stored) => progress.push(stored);
        const source = new File(pieces, "a.bin", {{ type: "image/png" }});
        const ref = await session.putArtifact(source, {{ onProgress }});
        const file = await session.fetchArtifact(ref);
        const bytes = await file.bytes();
        const empty = await session.putArtifact("");
        const small = await (await connect({{ maxResultSize: 1000 }})).subscribe(blob.id);
        return {{
          exact: [isSame(await job.result()), isSame(await job.input()), `${{many.at(-1)}}`],
          text: await run("words"),
          inline: await new Blob(await all((await session.submit("echo", "é")).stream())).text(),
          brief: await run("echo", 7, {{ ttl: 0 }}),
          pieces: pieces.length > 1 && bytes.every((byte, index) => byte === whole[index]),
          file: [file.name, file.type, file.size, progress.at(-1)],
          empty: (await session.fetchArtifact(empty.uri)).size,
          spoilt: (await failure(session.fetchArtifact({{ ...empty, sha256: "0" }}))).message,
          over: (await failure(small.result())).message.includes("maxResultSize"),
        }};
    """)
    assert got == {
        "exact": [True, True, str(HUGE + 1)],
        "text": "\ufeffhéllo",
        "inline": "é",
        "brief": 7,
        "pieces": True,
        "file": ["a.bin", "image/png", 5_000_000, 5_000_000],
        "empty": 0,
        "spoilt": "the file does not match its sha256",
        "over": True,
    }


async def test_a_bad_argument_is_named_and_leaves_the_session_usable(serve, own):
    cases = {
        "connect({ tokn: 'a' })": "tokn",
        "connect('ws://127.0.0.1')": "options of connect",
        "connect({ url: 'ftp://127.0.0.1' })": "url",
        "connect({ reconnect: -1 })": "reconnect",
        "connect({ token: () => 7 })": "token",
        "session.submit()": "agent",
        "session.submit('echo', 1, { max_runtime: 5 })": "max_runtime",
        "session.submit('echo', 1, { maxRuntime: '5' })": "maxRuntime",
        "session.submit('echo', 1, { startAt: new Date('soon') })": "startAt",
        "session.submit('echo', 1, { delay: 1, startAt: new Date() })": "not both",
        "session.submit('echo', 1, { budget: 'five' })": "five",
        "session.submit('echo', { rate: NaN })": "rate",
        "session.submit('echo', { due: new Date('soon') })": "due",
        "session.submit('echo', { tags: new Set() })": "tags",
        "session.submit('echo', { photo: new Blob() })": "photo",
        "session.submit('echo', ((loop) => (loop.self = loop))({}))": "circular",
        "session.submit('echo', 'é'.repeat(6e5))": "frame_size",
        "session.submit('echo', JSON.parse('['.repeat(300) + ']'.repeat(300)))": "depth",
        "session.submit('echo', '\\ud83d')": "surrogate",
        "session.submit('ticker', { n: 'x' })": "$.n",
        "session.submit('ticker', { n: 2 ** 60 })": "float",
        "session.subscribe(job)": "jobId",
        "session.jobs({ state: 'running' }).next()": "state",
        "session.putArtifact({})": "data",
        "session.fetchArtifact('a.txt')": "ref",
        "session.request('nonsense')": "nonsense",
        "job.answer({}, 1)": "requestId",
        "job.send(1, { idempotencyKey: 1 })": "idempotencyKey",
        "job.events({ after: 1 }).next()": "after",
        "job.rerun({ keepSteps: 1 })": "keepSteps",
    }
    served = await serve(origins=[own.origin], limits=arcp.Limits(frame_size=2**20))
    await own.open(served.url)
    await own("job = await session.submit('echo', 1)")
    for call, name in cases.items():
        error = await own(f"return failure({call})")
        assert error["code"] == "INVALID_REQUEST" and name in error["message"], (call, error)
    assert await own("return [await job.result(), (await all(session.jobs())).length]") == [1, 1]


async def test_any_readers_get_all_of_a_long_log_of_which_little_is_kept(serve, own):
    async def chatty(input, ctx):
        await ctx.log("0")
        await go.wait()
        for number in range(1, 3000):
            await ctx.log(f"{number:<10000}")
        return "done"

    go = asyncio.Event()
    await own.open((await serve(chatty, origins=[own.origin])).url)
    tools = await own.page.context.new_cdp_session(own.page)
    aborted = await own("""
        job = await session.submit("chatty");
        count = async (events) => {
          let next = 0;
          for await (const { message } of events) if (+message !== next++) return message;
          return next;
        };
        await first(job, "log");
        counts = [count(job.events()), count(job.events())];
        stalled = job.events();
        await stalled.next();
        const stop = new AbortController();
        const waiting = failure(job.result({ signal: stop.signal }));
        stop.abort();
        return (await waiting).code;
    """)
    go.set()
    assert (aborted, await own("return job.result()")) == ("ABORTED", "done")
    assert await own("return Promise.all(counts)") == [3000, 3000]
    await tools.send("HeapProfiler.collectGarbage")
    assert (await tools.send("Runtime.getHeapUsage"))["usedSize"] < 10e6  # The log has 30 MB.
    late = "return [await count(job.events()), +(await stalled.next()).value.message]"
    assert await own(late) == [3000, 1]


async def test_who_may_do_what(small_company, own):
    company, found = small_company, {}
    await company.start(refund, durable=True, settings={"origins": [own.origin]})
    await own.open(f"{company.root}arcp", None)
    await own("""
        allowed = (promise) => promise.then(() => true, (error) => {
          if (["PERMISSION_DENIED", "JOB_NOT_FOUND"].includes(error.code)) return false;
          throw error;
        });
        // One who gets no handle could still send each request.
        byRequests = (jobId) => {
          const ask = (type, payload) => session.request(type, payload, { jobId });
          const extension = (type, payload) => ask(`x-vendor.arcp.${type}`, payload);
          return {
            input: () => extension("fetch_input"),
            questions: () => [],
            answer: (id, value) => extension("answer", { question_id: id, value }),
            send: (value) => extension("send", { message_id: "m", value }),
            cancel: () => ask("job.cancel"),
            events: () => [],
            rerun: () => ask("job.submit", { agent: "refund", rerun_of: jobId }),
            delete: () => extension("delete"),
          };
        };
    """)
    for name in expected():
        job, open, named = await stage(company)
        may = await own(
            """
            session = await connect({ token: name });
            const subscribing = session.subscribe(id);
            job = (await allowed(subscribing)) ? await subscribing : byRequests(id);
            const mine = (await job.questions()).filter((one) => one.mayAnswer);
            return {
              offered: [open, named].map((id) => mine.some((one) => one.requestId === id)),
              list: (await all(session.jobs())).some((info) => info.id === id),
              input: await allowed(job.input()),
              answer: await allowed(job.answer(open, "savings")),
              approve: await allowed(job.answer(named, true)),
              send: await allowed(job.send("more")),
              cancel: await allowed(job.cancel()),
            };
            """,
            name=name,
            id=job.id,
            open=open,
            named=named,
        )
        assert may.pop("offered") == [may["answer"], may["approve"]]
        assert ((await job.info()).status == "cancelled") is may["cancel"]
        await job.cancel()
        found[name] = may | await own("""
            const seen = await all(job.events());
            if (seen.some(({ kind }) => kind.includes("hidden"))) throw new Error("a placeholder");
            return {
              watch: seen.some(({ kind }) => kind === "log"),
              values: JSON.stringify(seen).includes("a private word"),
              rerun: await allowed(job.rerun()),
              delete: await allowed(job.delete()),
            };
        """)
        assert (job.id in await ids(company.session)) is not found[name]["delete"]
    assert found == expected()


async def test_the_example_page_writes_a_toast(serve, own, page):
    toast = runpy.run_path(str(ROOT / "examples/page.py"))["toast"]
    served = await serve(toast, origins=[own.origin])
    html = (ROOT / "examples/page.html").read_text()
    own.html = html.replace("http://127.0.0.1:7777/", served.root)
    dialogs = []
    page.on("dialog", lambda dialog: dialogs.append(dialog.message) or dialog.accept())
    await page.goto(own.origin)
    await page.get_by_label("To whom?").fill("<Ada>")
    await button(page, "Write a toast").click()
    text = "Raise your glasses to <Ada>. I will be brief."
    await expect(page.locator("#said")).to_have_text(text)
    assert await download(page, page.get_by_role("link")) == ("toast.txt", text.encode())
    await page.reload()
    await expect(page.get_by_role("link")).to_be_visible()
    await expect(page.locator("#said")).to_have_text(text)
    assert dialogs == ["Keep it short?"]


async def test_the_manuals_loop_asks_only_what_is_open_after_a_reload(serve, own):
    async def interview(input, ctx):
        with suppress(arcp.Timeout):
            await ctx.ask("Quick?", timeout=0.01)
        return [await ctx.ask("Name?"), await ctx.ask("Town?")]

    served = await serve(interview, origins=[own.origin])
    job = await (await served.connect()).submit("interview")
    async for event in job.events():
        if isinstance(event, events.InputRequired) and event.prompt == "Name?":
            await job.answer(event.request_id, "Ada")
            break
    loop = re.search(r"^for await.*?^}", (ROOT / "docs/browser.md").read_text(), re.S | re.M)[0]
    await own.open(served.url)
    body = f"""
        const [job, asked] = [await session.subscribe(id), []];
        const prompt = (text) => asked.push(text) && "London";
        {loop}
        return [asked, await job.result(), await job.questions()];
    """
    assert await own(body, id=job.id) == [["Town?"], ["Ada", "London"], []]
