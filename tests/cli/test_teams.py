"""Labels, delayed starts, approvers, reruns and deletion, from the command line."""

import asyncio
import json
import signal
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

import arcp
from arcp.cli import text
from tests.cli.processes import ending, on_terminal, process
from tests.durable.deployment import question
from tests.support.waiting import collect, soon, until

HOSTILE = "[red]a\x1b[2J\nb\u202ec\u200f\td"
SPELLED_OUT = r"[red]a\x1b[2J\nb\u202ec\u200f\td"
POLICIES = {
    "watcher": arcp.Policy(watch="*"),
    "operator": arcp.Policy(inspect="*", answer="*", cancel="*"),
}

needs_terminal = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and a pty")


async def refund(input, ctx):
    await ctx.log("checking")
    approved = await ctx.ask("Refund?", bool, approvers=input["approvers"])
    await ctx.log("checked")
    return {"approved": approved}


@pytest.fixture
def team(start, monkeypatch):
    """Each token is its principal's name. Commands are alice's unless they give another."""

    async def started(*agents):
        monkeypatch.setenv("ARCP_TOKEN", "alice")
        return await start(
            refund,
            *agents,
            tokens={name: name for name in ("alice", "bob", "carol", *POLICIES)},
            policy=lambda principal: POLICIES.get(principal.name, arcp.Policy()),
        )

    return started


async def asking(session, count=1):
    async def found():
        jobs = await collect(session.jobs(status="input_required"))
        return next((job for job in jobs if len(job.questions) == count), None)

    return await until(found, 60)


async def test_jobs_are_found_by_label_owner_and_lineage(team, cli):
    async def parent(input, ctx):
        await ctx.spend("0.25")
        return await (await ctx.delegate("echo"))

    await team(parent)
    labels = ("--label", "order=A=17", "--label", "team=billing")
    assert (await cli("run", "parent", *labels, "--lease", "agent.delegate=echo")).status == 0
    await cli("run", "echo", "--label", "team=billing", "--token", "bob")

    async def found(*filters):
        jobs = (await cli("jobs", "--json", "--token", "watcher", *filters)).json
        return [(job["principal"], job["agent"].partition("@")[0]) for job in jobs]

    assert await found(*labels, "--roots") == [("alice", "parent")]
    assert await found("--principal", "alice") == [("alice", "echo"), ("alice", "parent")]
    assert await found("--roots") == [("bob", "echo"), ("alice", "parent")]
    heading, row = (await cli("jobs", "--roots")).out.splitlines()
    assert heading.split()[4:] == ["AGENT", "SPENT", "LABELS"]
    assert "USD 0.25" in row and row.endswith("order=A=17, team=billing")
    heading, row, *_ = (await cli("jobs", "--token", "watcher")).out.splitlines()
    assert row[heading.index("OWNER") :].startswith("bob ")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run echo --label order", ("--label", "KEY=VALUE")),
        ("jobs --label =1", ("--label", "no key")),
        ("run echo --label a=1 --label a=2", ("'a'", "twice")),
        ("run echo --delay soon", ("--delay", "duration")),
        ("run echo --start-at 2030-01-31T12:00", ("--start-at", "offset")),
        ("run echo --delay 1h --start-at 2030-01-31T12:00Z", ("--start-at or --delay",)),
        ("rerun last --detach -o out", ("--detach",)),
        ("delete", ("Missing argument",)),
    ],
)
async def test_a_wrong_flag_is_refused_by_name_before_any_connection(cli, line, words):
    (await cli(*line.split())).refused(*words)


async def test_a_label_stays_text(team, cli):
    await team()
    await cli("run", "echo", "--label", f"note={HOSTILE}")
    for command in (["jobs"], ["show", "last"]):
        assert f"note={SPELLED_OUT}\n" in (await cli(*command)).out
    assert (await cli("show", "last", "--json")).json["labels"] == {"note": HOSTILE}
    assert text.alternatives(["a", "b", HOSTILE]) == f"a, b or {SPELLED_OUT}"


@needs_terminal
async def test_a_table_too_wide_for_the_terminal_cuts_nothing(team):
    session = await (await team()).connect(token="alice")
    labels = {"note": HOSTILE}
    job = await session.submit("refund", {"approvers": ["b" * 70]}, labels=labels)
    await asking(session)
    async with on_terminal("jobs") as (_, terminal):
        for part in (job.id, "input_required", "b" * 70, SPELLED_OUT):
            await terminal.shows(part)


async def test_a_delayed_job_says_when_it_starts(team, cli):
    await team()
    when = datetime(2999, 1, 31, 11, tzinfo=UTC)
    local = f"{when.astimezone():%Y-%m-%d %H:%M:%S}"
    detached = await cli("run", "echo", "--start-at", "2999-01-31 12:00+01:00", "-d")
    assert detached.err.startswith(f"The job starts at {local} (in ")
    assert f"start at {local}" in (await cli("jobs")).out
    assert local in (await cli("show", detached.out.strip())).out
    later = (await cli("run", "echo", "--delay", "2h", "-d", "--json")).json
    shown = (await cli("show", later["id"], "--json")).json
    assert (shown["status"], shown["start_at"]) == ("pending", later["start_at"])
    assert (await cli("run", "echo", "7", "--delay", "100ms")).json == 7


async def test_the_input_is_shown_to_those_who_may_read_it(team, cli):
    await team()
    exact = '{"price":1.10,"note":"%s"}' % ("x" * 3000)
    await cli("run", "sleep", "{}", "--delay", "1h", "-d")
    await cli("cancel", "last", "--token", "operator")
    assert "cancelled by  operator" in (await cli("show", "last")).out
    await cli("run", "echo", exact)
    assert (await cli("show", "last", "--input", "--token", "operator")).out == exact + "\n"
    assert (await cli("show", "last", "--json")).json["input"] == json.loads(exact)
    page = (await cli("show", "last")).out
    assert exact[:100] in page and exact not in page and "--input" in page
    assert "input" not in (await cli("show", "last", "--json", "--token", "watcher")).json
    assert "price" not in (await cli("show", "last", "--token", "watcher")).out
    (await cli("show", "last", "--input", "--token", "watcher")).refused("inspect")


async def test_a_submitter_waits_while_an_approver_finds_reads_and_answers(team, cli):
    await team()
    input = '{"approvers":["bob","carol"]}'
    async with process("run", "refund", input, "--answer", "yes") as child:
        await soon(child.stderr.readuntil(b"It waits for bob or carol to run"), 60)
        (await cli("answer", "last", "yes")).refused("from bob or carol, not from alice")

        async def as_bob(*arguments):
            return await cli(*arguments, "--token", "bob")

        row = (await as_bob("jobs", "--status", "input_required")).out.splitlines()[1]
        assert "alice" in row and "answer (bob, carol)" in row
        id = row.split()[0]
        page = (await as_bob("show", id)).out
        assert all(part in page for part in (input, "Refund?", "bob, carol"))
        assert (await as_bob("logs", id)).out[9:] == "question for bob or carol: Refund?\n"
        assert (await as_bob("answer", id, "no")).status == 0
        status, out, err = await ending(child)
    assert (status, json.loads(out)) == (0, {"approved": False})
    assert "answered by bob: false" in err
    for flags in ([], ["-f"]):
        log = await as_bob("logs", id, *flags)
        assert (log.status, log.err, log.out.count("\n")) == (0, "", 2)
    (await as_bob("result", id)).refused("has succeeded")
    assert "answered by bob\n" in (await cli("logs", id, "--token", "watcher")).out


async def test_an_operator_cancels_its_own_last_job_before_a_newer_one(team, cli):
    await team()
    run = ("run", "refund", '{"approvers": null}', "--detach")
    own = (await cli(*run, "--token", "operator")).out.strip()
    await cli(*run)
    assert (await cli("cancel", "last", "--json", "--token", "operator")).json["id"] == own


async def test_a_late_answer_does_not_go_to_the_next_question(team, cli):
    async def pay(input, ctx):
        return [await ctx.ask(f"Pay {sum}?", bool, approvers=["bob", "carol"]) for sum in (5, 5000)]

    served = await team(pay)
    job = await (await served.connect(token="alice")).submit("pay")
    await question(job, "Pay 5?")
    assert (await cli("answer", job.id, "yes", "--token", "carol")).status == 0
    id = (await question(job, "Pay 5000?")).request_id
    late = await cli("answer", job.id, "yes", "--token", "bob")
    assert late.status == 2
    assert f'To answer "Pay 5000?", add --question {id}' in late.err
    await cli("answer", job.id, "no", "--question", id, "--token", "bob")
    assert await soon(job) == [True, False]


async def test_each_answers_the_question_that_is_theirs(team, cli):
    async def three(input, ctx):
        whose = {"A?": None, "B?": "bob", "O?": "operator"}
        return await asyncio.gather(*(ctx.ask(q, approvers=who) for q, who in whose.items()))

    session = await (await team(three)).connect(token="alice")
    job = await session.submit("three")
    await asking(session, 3)
    for name in ("operator", "alice", "bob"):
        assert (await cli("answer", job.id, name, "--token", name)).status == 0
    assert await soon(job.result()) == ["alice", "bob", "operator"]


async def test_an_embedded_job_does_not_wait_for_approvers_who_cannot_reach_it(cli):
    Path("app.py").write_text(
        "import arcp\nruntime = arcp.Runtime()\n@runtime.agent\n"
        "async def refund(input, ctx):\n    return await ctx.ask('Refund?', approvers='bob')\n"
    )
    (await cli("run", "refund", "--app", "app.py", "--answer", "yes")).refused("only bob", "--app")


@needs_terminal
async def test_a_terminal_prompts_only_for_its_own_and_echoes_nothing(team):
    async def talk(input, ctx):
        await ctx.ask("Theirs?", approvers="bob")
        await ctx.ask("Either?", approvers=["alice", "bob"])
        await ctx.ask("Mine?")
        await ctx.receive(str)
        await ctx.log("over")

    bob = await (await team(talk)).connect(token="bob")

    async def answer(value):
        info = await asking(bob)
        await (await bob.subscribe(info.id)).answer(info.questions[0], value)

    async with on_terminal("run", "talk") as (child, terminal):
        await terminal.shows("It waits for bob")
        await answer("one")
        await terminal.shows('answered by bob: "one"')
        await terminal.shows("? Either?")
        await answer("two")
        await terminal.shows("(no longer open)")
        await terminal.shows('answered by bob: "two"')
        await terminal.shows("? Mine?")
        terminal.type("three\n")
        await terminal.shows("> ")
        terminal.type("four\n")
        await terminal.shows("over")
        assert await soon(child.wait()) == 0
    assert terminal.raw.count(b"three") == terminal.raw.count(b"four") == 1
    assert terminal.raw.count(b"Theirs?") == 1


async def test_a_log_has_messages_with_their_values_for_those_who_may_read_them(team, cli):
    async def listens(input, ctx):
        await ctx.write(await ctx.receive(str))

    job = await (await (await team(listens)).connect(token="alice")).submit("listens")
    await job.send("hi")
    await soon(job.result())
    assert 'message  "hi"\n' in (await cli("logs", job.id)).out
    assert "message  received\n" in (await cli("logs", job.id, "--token", "watcher")).out
    events = map(json.loads, (await cli("logs", job.id, "--json")).out.splitlines())
    chunk = next(event for event in events if event["kind"] == "result_chunk")
    assert (chunk["data"], chunk["data_encoding"], chunk["encoding"]) == ("aGk=", "base64", "utf8")


async def test_a_rerun_is_followed_like_a_run_and_may_keep_steps(team, cli):
    served, steps = await team(), []

    @served.runtime.agent(durable=True)
    async def pays(input, ctx):
        def fetch():
            steps.append(input)
            return len(steps)

        return [await ctx.step("fetch", fetch), await ctx.ask("Sure?", bool)]

    await cli("run", "pays", '"A-17"', "--answer", "no")
    earlier = (await cli("show", "last", "--json")).json["id"]
    assert (await cli("rerun", earlier, "--keep-steps", "--answer", "yes")).json == [1, True]
    assert (await cli("rerun", earlier, "--answer", "yes")).json == [2, True]
    assert steps == ["A-17"] * 2
    again = ("rerun", earlier, "--detach", "--idempotency-key", "once")
    id = (await cli(*again)).out.strip()
    assert (await cli(*again, "--json")).json["id"] == id != earlier
    assert ["rerun", "of", earlier] in map(str.split, (await cli("show", id)).out.splitlines())
    (await cli("rerun", earlier, "--token", "operator")).refused("only its owner")


@needs_terminal
async def test_ctrl_c_cancels_a_rerun(team):
    session = await (await team()).connect(token="alice")
    earlier = await session.submit("refund", {"approvers": ["bob"]})
    await earlier.cancel()
    async with process("rerun", earlier.id) as child:
        await soon(child.stderr.readuntil(b"It waits for bob"), 60)
        job = await session.subscribe((await asking(session)).id)
        child.send_signal(signal.SIGINT)
        assert (await ending(child))[0] == 130
    assert (await job.info()).status == "cancelled"


async def test_delete_erases_what_it_can_and_names_the_rest(team, cli):
    session = await (await team()).connect(token="alice")
    live = await session.submit("sleep", {"seconds": 600})
    ids = []
    for _ in range(4):
        await cli("run", "echo")
        ids.append((await cli("show", "last", "--json")).json["id"])

    async def left():
        return [job["id"] for job in (await cli("jobs", "--json")).json]

    (await cli("delete", ids[0][:-1])).refused(ids[0][:-1])
    (await cli("delete", ids[0], "--token", "operator")).refused("only its owner")
    assert (await cli("delete", ids[3], "last", "last", "--json")).json == {"deleted": [ids[3]]}
    partly = await cli("delete", "job_none", ids[0], live.id, ids[1])
    assert partly.status == 2 and partly.err.count("arcp: ") == partly.err.count("Deleted") == 2
    assert await left() == [ids[2], live.id]
    assert (await cli("delete", ids[0], "--json")).json == {"deleted": [ids[0]]}


@needs_terminal
async def test_a_terminal_is_asked_before_the_last_job_is_deleted(team, cli):
    await team()
    await cli("run", "echo")
    for key, status, left in [("", 2, 1), ("y", 0, 0)]:
        async with on_terminal("delete", "last") as (child, terminal):
            await terminal.shows("(y/n)")
            terminal.type(f"{key}\n")
            assert await soon(child.wait()) == status
        assert len((await cli("jobs", "--json")).json) == left


async def test_the_shell_completes_labels_principals_and_each_job_to_delete(team, cli, monkeypatch):
    session = await (await team()).connect(token="alice")
    job = await session.submit("echo", labels={"team": "billing", "trap": "$(reboot)"})
    monkeypatch.setenv("_ARCP_COMPLETE", "complete_bash")
    for line, offered in [
        ("arcp jobs --label t", "team=billing"),
        ("arcp usage --principal a", "alice"),
        ("arcp delete job_1 job", job.id),
    ]:
        monkeypatch.setenv("COMP_WORDS", line)
        monkeypatch.setenv("COMP_CWORD", str(line.count(" ")))
        assert (await cli()).out.split() == [offered]
