import dataclasses
from decimal import Decimal

import pytest

import arcp
from arcp.store.store import open_store
from tests.chaos import audit, books_audit, saga, saga_workload, workload
from tests.chaos.run import FAULTS, INTRUDERS, WATCH_FOR_INTRUDERS, run
from tests.chaos.saga_audit import SagaCase
from tests.support.daemon import require


@pytest.mark.timeout(300)
@pytest.mark.parametrize("kind", FAULTS)
async def test_a_short_run_loses_nothing(kind, tmp_path):
    if kind == "cluster":
        require("initdb", "nginx")
    report = await run(kind, 400, 1, tmp_path)
    assert [case for case in report.cases if audit.faults_of(case)] == []
    assert books_audit.findings(report.books) == {name: [] for name in books_audit.COUNTS}
    assert not any(report.counts.values()), (tmp_path / "nodes.log").read_text()
    assert sum(case.stored[-1][0] == "result" for case in report.cases) > 200
    jobs = report.books.jobs
    assert any(job.tick for job in jobs) and any(job.questions for job in jobs)
    assert any(job.parent_id and job.budget and job.costs for job in jobs)
    assert report.books.failed_calls


FIRST, RETRY = ("event", 1, 0), ("retrying", 2)
A, B, END = ("event", 2, 0), ("event", 2, 1), ("result", 7, 2)
LOG = [FIRST, RETRY, A, B, END]
SOUND = audit.Case(
    *(7, "again", 2, 0, True, "job", False),
    seen=[LOG, LOG],
    starts=[("job", 1), ("job", 2)],
    stored=LOG,
    stored_ids=["job"],
)


def everywhere(*log):
    return {"stored": list(log), "seen": [list(log)]}


@pytest.mark.parametrize(
    ("fault", "damage"),
    [
        (None, {}),
        (None, {"agent": "once", "starts": [], **everywhere(audit.RUNTIME_LOST)}),
        ("lost", {"seen": [LOG, [FIRST, RETRY, B, END]]}),
        ("lost", {"seen": [[*LOG[:-1], ("error", "the session is gone")]]}),
        ("lost", {"stored": []}),
        ("lost", everywhere(FIRST, RETRY, A, END)),
        ("lost", everywhere(("event", 1, 1), RETRY, A, B, END)),
        ("lost", everywhere(FIRST, audit.RUNTIME_LOST)),
        ("lost", everywhere(FIRST, RETRY, A, B, ("result", 8, 2))),
        ("duplicated", {"seen": [[FIRST, RETRY, A, A, B, END]]}),
        ("duplicated", everywhere(FIRST, RETRY, A, B, B, END)),
        ("duplicated", {"stored_ids": ["job", "twin"]}),
        ("duplicated", {"starts": [("job", 1), ("twin", 2)]}),
        ("reordered", {"seen": [[FIRST, RETRY, B, A, END]]}),
        ("reordered", everywhere(FIRST, RETRY, B, A, END)),
        ("hung", {"hung": True}),
        ("started twice", {"agent": "once"}),
        ("started twice", {"starts": [("job", 2), ("job", 2)]}),
        ("writes by a replaced owner", everywhere(FIRST, RETRY, A, ("event", 1, 1), B, END)),
        ("writes by a replaced owner", everywhere(*LOG, ("event", 2, 2))),
    ],
)
def test_the_audit_counts_each_kind_of_damage(fault, damage):
    counts = audit.count([SOUND, dataclasses.replace(SOUND, **damage)])
    assert counts == {name: int(name == fault) for name in audit.COUNTS}


STEP, ANSWER = "7.0=ab", "7.1=answer"
DID, GOT, HEARD = ("did", "7.0", 1, STEP), ("got", "7.0", 1, STEP), ("got", "7.1", 1, ANSWER)
SAID, QUESTION = ("text", f"step 7.0: {STEP}\nask 7.1: "), ("question", "7.1", "id")
TAIL = [("text", f"{ANSWER}\n"), ("result", ((STEP,), (ANSWER,)))]
STORY = [SAID, QUESTION, *TAIL]
SOUND_SAGA = SagaCase(
    7,
    moves=["step", "ask"],
    delay=0,
    watched=False,
    eager=False,
    job_id="job",
    hung=False,
    calls=[DID, GOT, GOT, HEARD],
    **everywhere(*STORY),
)


@pytest.mark.parametrize(
    ("fault", "damage"),
    [
        (None, {}),
        (None, {"calls": [("did", "7.0", 1, "7.0=lost"), ("did", "7.0", 2, STEP), GOT, HEARD]}),
        (None, everywhere(("text", "stop"), ("rewind", 0), *STORY)),
        ("wrong values", {"calls": [DID, GOT, ("got", "7.0", 2, "7.0=other"), HEARD]}),
        ("wrong values", {"calls": [DID, GOT, HEARD, ("got", "7.2", 1, ANSWER)]}),
        ("wrong values", {"calls": [("did", "7.0", 1, "7.0=other"), GOT, HEARD]}),
        ("wrong values", {"calls": [DID, GOT, ("got", "7.1", 1, "7.1=other")]}),
        ("repeated effects", {"calls": [DID, DID, GOT, HEARD]}),
        ("repeated effects", {"calls": [DID, GOT, ("did", "7.0", 2, "7.0=again"), HEARD]}),
        ("repeated effects", everywhere(SAID, QUESTION, ("question", "7.1", "new"), *TAIL)),
        ("repeated effects", {"children": 1}),
        ("wrong text", everywhere(SAID, *STORY)),
        ("wrong text", everywhere(SAID, ("rewind", 3), QUESTION, *TAIL)),
        ("lost", everywhere(SAID, ("error", "diverged"))),
        ("lost", {"seen": [STORY[1:]]}),
        ("duplicated", {"seen": [[SAID, *STORY]]}),
        ("reordered", {"seen": [[QUESTION, SAID, *TAIL]]}),
        ("hung", {"hung": True}),
    ],
)
def test_the_audit_counts_each_kind_of_damage_to_a_durable_job(fault, damage):
    counts = audit.count([SOUND_SAGA, dataclasses.replace(SOUND_SAGA, **damage)])
    assert counts == {name: int(name == fault) for name in audit.COUNTS}


def sound_books():
    """A job is accepted every 0.25 s for 8 s, and the first has a child and a question."""
    Entry, one = books_audit.Entry, Decimal(1)
    jobs = [Entry(f"job{n}", "work", "success", 100 + n / 4) for n in range(32)]
    parent, child = jobs[:2]
    parent.costs, parent.spent, parent.budget, parent.questions = [one], one, (9, 6), ["ask"]
    child.costs, child.spent, child.parent_id = [one, one], 2 * one, parent.id
    ticks = [("odd" if at % 2 else "even", at) for at in range(101, 108)]
    jobs += [Entry(f"tick{tick[1]}", "chime", "success", tick[1], tick=tick) for tick in ticks]
    calls = [(job.id, "success") for job in jobs] + [("job0", "ask")] * 2
    usage = {"work": (32, 3), "chime": (7, 0)}
    return books_audit.Books(jobs, usage, calls, 1, set(), (100, 108), [])


def job_of(books, id):
    return next(job for job in books.jobs if job.id == id)


def change(id, **fields):
    return lambda books: vars(job_of(books, id)).update(fields)


def outage(books):
    for job in books.jobs:
        if 103 <= job.created_at < 104 and not job.tick:
            job.created_at = 104


NO_TICK = change("tick103", tick=None, created_at=100)


@pytest.mark.parametrize(
    ("fault", "damage"),
    [
        (None, []),
        ("jobs whose spending is wrong", [change("job1", spent=1)]),
        ("jobs whose spending is wrong", [change("job0", budget=(9, 8))]),
        ("agents whose usage is wrong", [lambda books: books.usage.update(work=(32, 4))]),
        ("agents whose usage is wrong", [lambda books: books.usage.update(work=(33, 3))]),
        ("agents whose usage is wrong", [lambda books: books.usage.pop("chime")]),
        ("ticks fired twice", [change("job31", tick=("odd", 103))]),
        ("ticks missed", [NO_TICK]),
        ("ticks missed", [NO_TICK, lambda books: books.node_faults.append(101)]),
        (None, [NO_TICK, lambda books: books.node_faults.append(103.1)]),
        (None, [NO_TICK, outage]),
        ("hooks missed", [lambda books: books.calls.remove(("job5", "success"))]),
        ("hooks missed", [change("job5", questions=["ask"])]),
        ("hooks missed", [change("job5", questions=["ask"]), lambda b: b.still_owed.add("job5")]),
        ("hooks called for nothing", [lambda books: books.calls.append(("job5", "error"))]),
    ],
)
def test_the_audit_counts_each_kind_of_damage_to_the_books(fault, damage):
    books = sound_books()
    for spoil in damage:
        spoil(books)
    counts = {name: len(found) for name, found in books_audit.findings(books).items()}
    assert counts == {name: int(name == fault) for name in books_audit.COUNTS}


async def test_the_audit_catches_effects_outside_steps(sqlite_store, tmp_path, monkeypatch):
    async def without_a_step(moves, label):
        return moves._got(label, await moves._effect(label))

    monkeypatch.setattr(saga.Moves, "_step", without_a_step)
    monkeypatch.setenv("CHAOS_CALLS", str(tmp_path / "calls"))
    runtime = arcp.Runtime(store=sqlite_store, unload_after=0)
    runtime.agent(durable=True)(saga.saga)
    case = SagaCase(0, moves=["step", "sleep"], delay=0.1, watched=False, eager=False)
    async with runtime.connect() as session:
        await workload.see_through(case, session, session)
    saga_workload.read_calls([case], tmp_path / "calls")
    await workload.read_store([case], sqlite_store)
    assert audit.faults_of(case) == {"wrong values", "repeated effects"}


async def test_the_database_notes_a_write_past_the_fence(postgres, postgres_store, stack):
    store = await open_store(postgres_store)
    stack.push_async_callback(store.close)
    postgres.sql(WATCH_FOR_INTRUDERS, postgres_store)

    async def append(position):
        async with store.database.transaction() as sql:
            await sql.rows("INSERT INTO arcp_log VALUES ('job', ?, 'e')", position)
        return postgres.sql(INTRUDERS, postgres_store)

    await store.nodes.join(store.database.name, 0, b"")
    assert await append(1) == "0"
    await store.nodes.remove(store.database.name, seen_by=0, sessions_until=0)
    assert await append(2) == "1"
