"""The stores that earlier releases wrote open whole. `kept_writer.py` says what is in them."""

import hashlib
import sqlite3
from contextlib import closing
from decimal import Decimal

import pytest

import arcp
from arcp.store import charges, schema
from arcp.testing import ManualClock
from tests.store import kept
from tests.store.kept_agents import LARGE, NAP, TTL, Keys, add_team, make_runtime
from tests.store.kept_writer import plain
from tests.support.probe import probe
from tests.support.waiting import collect, soon, until

# By store version: the release that first had it, and the SHA-256 of its migration.
RELEASED = {
    1: ("0.1.0", "c363e6bf5e76817d8b8c12dd01559bb62479b593a836e637c030907bfd7e49af"),
    2: ("0.2.0", "27cda521cc854139546925c507389dc1323d560b80f58d0c3122d9ed57448c90"),
}
DOWNTIME = 60


def as_noted(noted, found):
    """`found` without the fields that a later release has added."""
    return {name: found.get(name) for name in noted}


class Restored:
    """A copy of a kept store, and the notes of its writer."""

    def __init__(self, url, notes, serve):
        self.url = url
        self.notes = notes
        self.ids = notes["ids"]
        self.clock = ManualClock(notes["now"] + DOWNTIME)
        self.keys = Keys(can_revoke=True)
        self._serve = serve

    async def open(self, **settings):
        self.served = await self._serve(make_runtime(self.url, self.clock, self.keys, **settings))
        self.session = await self.served.connect(token="alice-token")

    def noted(self, name):
        (info,) = (info for info in self.notes["jobs"] if info["id"] == self.ids[name])
        return info

    async def job(self, name):
        return await self.session.subscribe(self.ids[name])

    async def result(self, name):
        return await soon(await self.job(name))


@pytest.fixture(params=RELEASED)
async def restored(request, durable_store, serve):
    notes = await kept.restore(kept.HOME / f"version-{request.param}", durable_store)
    assert notes["release"] == RELEASED[request.param][0]
    return Restored(durable_store, notes, serve)


@pytest.fixture
async def old(restored):
    await restored.open()
    return restored


# The tables


@pytest.mark.parametrize("version", RELEASED)
def test_a_released_migration_is_never_edited(version):
    digest = hashlib.sha256(schema.MIGRATIONS[version - 1].encode()).hexdigest()
    assert digest == RELEASED[version][1], "undo the edit, and append a migration instead"


def test_every_store_version_is_kept():
    assert list(RELEASED) == list(range(1, len(schema.MIGRATIONS) + 1)), "see kept.py"


def query_sqlite(url, statement):
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
        return connection.execute(statement).fetchall()


async def open_and_close(url):
    async with make_runtime(url, ManualClock(0), Keys(can_revoke=True)).connect():
        pass


@pytest.mark.parametrize("version", RELEASED)
async def test_an_old_sqlite_store_has_the_tables_of_a_new_one(version, sqlite_store, tmp_path):
    await kept.restore(kept.HOME / f"version-{version}", sqlite_store)
    new_store = f"sqlite:///{tmp_path}/new.db"
    await open_and_close(sqlite_store)
    await open_and_close(new_store)
    tables = "SELECT name, sql FROM sqlite_master WHERE name LIKE 'arcp%' ORDER BY name"
    assert query_sqlite(sqlite_store, tables) == query_sqlite(new_store, tables)


@pytest.mark.parametrize("version", RELEASED)
async def test_an_old_postgres_store_has_the_tables_of_a_new_one(version, postgres):
    old_store, new_store = postgres.new_store(), postgres.new_store()
    await kept.restore(kept.HOME / f"version-{version}", old_store)
    await open_and_close(old_store)
    await open_and_close(new_store)
    tables = kept.dump(postgres, old_store, "--schema-only")
    assert "CREATE TABLE arcp_jobs" in tables
    assert tables == kept.dump(postgres, new_store, "--schema-only")


async def test_the_writer_still_works_and_leaves_no_table_empty(
    tmp_path, sqlite_store, postgres, postgres_store
):
    kept.write_sqlite(tmp_path)
    kept.write_postgres(tmp_path, postgres)
    await kept.restore(tmp_path, sqlite_store)
    await kept.restore(tmp_path, postgres_store)
    tables = query_sqlite(sqlite_store, "SELECT name FROM sqlite_master WHERE type = 'table'")
    assert tables
    for (table,) in tables:
        assert query_sqlite(sqlite_store, f"SELECT 1 FROM {table}"), table
        assert postgres.sql(f"SELECT 1 FROM {table}", postgres_store), table


# Jobs that had ended


async def test_every_job_is_listed_and_the_ended_ones_are_unchanged(old):
    listed = await collect(old.session.jobs())
    assert [info.id for info in listed] == [noted["id"] for noted in old.notes["jobs"]]
    for info, noted in zip(listed, old.notes["jobs"], strict=True):
        if noted["finished_at"]:
            assert as_noted(noted, plain(info)) == noted
    for status in ("success", "error", "cancelled", "timed_out"):
        found = await collect(old.session.jobs(status=status))
        assert old.ids[status] in [info.id for info in found]


async def test_ended_jobs_have_their_events_and_outcomes(old):
    for name, noted_events in old.notes["events"].items():
        events = await collect((await old.job(name)).events())
        for event, noted in zip(events, noted_events, strict=True):
            assert as_noted(noted, plain(event)) == noted
    assert await old.result("success") == [3, {"a": [1.5, None]}, "Ada"]
    with pytest.raises(arcp.PermissionDenied, match="not today") as raised:
        await old.result("error")
    assert raised.value.details == {"day": 7}
    with pytest.raises(arcp.Cancelled):
        await old.result("cancelled")
    with pytest.raises(arcp.Timeout, match="max_runtime"):
        await old.result("timed_out")


async def test_streamed_results_and_artifacts_are_whole(old):
    assert await old.result("bytes") == LARGE
    assert await old.result("text") == "naïve ✓\n"
    assert await old.session.fetch_artifact(old.notes["artifacts"]["uploaded"]) == LARGE
    assert await old.session.fetch_artifact(made_by_a_job(old)) == b"made by a job"


def made_by_a_job(old):
    events = old.notes["events"]["success"]
    (uri,) = (event["uri"] for event in events if event["class"] == "ArtifactRef")
    return uri


async def test_keys_and_tombstones_still_stop_a_repeat(old):
    repeat = await old.session.submit("echo", {"b": 1, "a": "é"}, idempotency_key="keyed")
    assert repeat.id == old.ids["keyed"]
    with pytest.raises(arcp.DuplicateKey):
        await old.session.submit("echo", "another", idempotency_key="keyed")
    with pytest.raises(arcp.JobExpired):
        await old.session.submit("echo", "swept", idempotency_key="swept", ttl=1)
    with pytest.raises(arcp.JobExpired):
        await old.session.subscribe(old.notes["swept"])


async def test_retention_goes_on_from_where_it_was(old):
    old.clock.advance(TTL - DOWNTIME - 1)
    assert await old.result("text") == "naïve ✓\n"
    old.clock.advance(1)
    with pytest.raises(arcp.JobExpired):
        await old.job("text")
    assert await old.session.fetch_artifact(made_by_a_job(old)) == b"made by a job"


async def test_a_principal_keeps_its_usage_and_sees_only_its_own(restored):
    await restored.open(limits=arcp.Limits(stored_bytes=10_000))
    usage = restored.served.node.store.jobs.usage
    assert 1000 <= (await usage("bob"))[0] < 2000
    bob = await restored.served.connect(token="bob-token")
    assert await collect(bob.jobs()) == []
    room = 10_000 - (await usage("bob"))[0] - charges.ROW
    with pytest.raises(arcp.InvalidRequest, match="stored_bytes"):
        await bob.put_artifact(bytes(room + 1))
    await bob.put_artifact(bytes(room))


# Jobs that were live


async def test_queued_jobs_run_with_their_input_and_limits(old):
    noted = old.noted("queued")
    assert noted["status"] == "pending"
    assert await old.result("queued") == {"input": {"text": "naïve"}, "step": 1, "attempt": 1}
    info = plain(await (await old.job("queued")).info())
    assert info["budget"] == {"USD": "1.25"}
    for field in ("lease", "expires_at", "trace_id", "created_at"):
        assert info[field] == noted[field]
    with pytest.raises(arcp.Timeout, match="max_runtime of 30"):
        await old.result("overdue")
    assert await old.result("pinning") == "pinned"  # The artifact's own ttl has passed.


async def test_a_parked_job_keeps_its_steps_its_answer_and_its_open_question(old):
    noted = old.noted("parked")
    assert noted["status"] == "input_required"
    job = await old.job("parked")
    await soon(job.answer(noted["questions"][0], 36))
    assert await soon(job) == {"input": "parked", "step": 1, "answers": ["Ada", 36], "attempt": 3}


async def test_interrupted_jobs_run_again_while_they_have_retries(old):
    assert old.noted("lost")["status"] == old.noted("second child")["status"] == "running"
    with pytest.raises(arcp.InternalError, match="lost"):
        await old.result("lost")
    assert await old.result("second child") == {"input": "second", "step": 1, "attempt": 3}
    events = await collect((await old.job("second child")).events())
    phases = [event.phase for event in events if isinstance(event, arcp.events.Status)]
    assert phases == ["paused", "retrying", "paused", "retrying", "paused"]


async def test_a_parent_finds_its_children_and_gets_back_what_they_left(old):
    first, second = old.ids["first child"], old.ids["second child"]
    assert old.noted("parent")["budget"] == {"USD": "1.00"}
    assert await old.result("parent") == {
        first: "first",
        second: {"input": "second", "step": 1, "attempt": 3},
    }
    info = await (await old.job("parent")).info()
    assert (info.children, info.budget) == ([first, second], {"USD": Decimal("1.75")})


async def test_a_pending_answer_and_a_pending_cancel_take_effect(restored):
    assert (
        restored.noted("stopped")["status"] == restored.noted("cancelling")["status"] == "pending"
    )
    # With one slot the cancel is seen long before its job's turn, so the two cannot race.
    await restored.open(max_running=1)
    with pytest.raises(arcp.Cancelled, match="no longer needed"):
        await restored.result("cancelling")
    result = await restored.result("stopped")
    assert result == {"input": "stopped", "step": 1, "answers": ["Ada", 36], "attempt": 2}


async def test_a_sealed_credential_opens_and_every_key_is_revoked(old):
    assert (await old.result("sealed"))[::-1] == f"secret-of-{old.ids['sealed']}"
    keys = {old.notes["keys"][old.ids[name]] for name in ("sealed", "unrevoked")}
    await until(lambda: old.keys.revoked == keys)
    assert not old.keys.issued


# Durable jobs, which stores have had since version 2


@pytest.mark.parametrize(
    "restored", [version for version in RELEASED if version > 1], indirect=True
)
async def test_durable_jobs_go_on_from_each_kind_of_wait(old):
    waits = ("answer", "message", "timer", "child")
    jobs = {name: await old.job(name) for name in (*waits, "listener")}
    assert [(await jobs[name].info()).waiting_for for name in waits] == list(waits)
    await soon(jobs["answer"].answer(old.noted("answer")["questions"][0], "Ada"))
    await soon(jobs["message"].send("second"))
    await soon(jobs["listener"].send("news"))
    recorded = [True, True, True, True, "refused while writing: True", "first"]
    assert await soon(jobs["answer"]) == [*recorded, "Ada", "early"]
    assert await soon(jobs["message"]) == [*recorded, "second"]
    assert await soon(jobs["child"]) == [*recorded, "heard: news"]
    assert (await jobs["timer"].info()).waiting_for == "timer"
    old.clock.advance(NAP - DOWNTIME)
    assert await soon(jobs["timer"]) == recorded
    for name in waits:
        events = await collect(jobs[name].events())
        text = [event.text for event in events if isinstance(event, arcp.events.Text)]
        assert "".join(text) == "naïve ✓ bye"


@pytest.mark.parametrize(
    "restored", [version for version in RELEASED if version > 1], indirect=True
)
async def test_a_teams_work_goes_on(restored, stack):
    told, ids = set(), restored.ids

    async def tell(info):
        told.add(info.id)

    restored.clock.advance(2 * 86400)
    runtime = add_team(make_runtime(restored.url, restored.clock, restored.keys), tell)
    dora = await stack.enter_async_context(runtime.connect("dora"))
    carol = await stack.enter_async_context(runtime.connect("carol"))
    (info,) = await collect(carol.jobs(status="input_required", labels={"order": "A-17"}))
    assert (info.id, info.rerun_of) == (ids["rerun"], ids["erased"])
    await soon((await carol.subscribe(info.id)).answer(info.questions[0], True))
    result = await soon(await dora.subscribe(info.id))
    assert result == ["A-17", True, "prepared while writing: True"]
    assert await soon(await dora.subscribe(ids["delayed"])) == "later"
    assert len(await until(lambda: collect(dora.jobs(labels={"schedule": "daily"})))) == 1
    await until(lambda: told >= {ids["erased"], ids["rerun"]})
    assert [row.spent for row in await dora.usage(by=[])] == [{"USD": Decimal("0.10")}]

    async def is_tidy():
        left = "SELECT 1 FROM arcp_erasures UNION ALL SELECT 1 FROM arcp_staged"
        return not await probe(runtime).store.database.rows(left)

    await until(is_tidy)


async def test_ended_jobs_are_counted_and_children_are_known(old):
    (total,) = await old.session.usage(by=[])
    assert total.jobs >= len(old.notes["jobs"])
    roots = [noted["id"] for noted in old.notes["jobs"] if not noted["parent_id"]]
    assert [info.id for info in await collect(old.session.jobs(roots=True))] == roots


# Sessions


async def resume(old, name, last_event_seq):
    """With no bearer token. Returns the link, once it has replayed what the notes have."""
    noted = old.notes["sessions"][name]
    raw = await old.served.raw(hello=False)
    request = {"resume_token": noted["token"], "last_event_seq": last_event_seq}
    await raw.send("session.resume", request)
    assert (await raw.welcome())["session_id"] == noted["id"]
    missed = noted["frames"][last_event_seq:]
    assert missed
    for frame in missed:
        replayed = await raw.read()
        for field in ("type", "job_id", "event_seq"):
            assert replayed[field] == frame[field]
        assert as_noted(frame["payload"], replayed["payload"]) == frame["payload"]
    return raw


async def test_a_detached_session_resumes_and_replays(old):
    raw = await resume(old, "detached", last_event_seq=1)
    last_event_seq = raw.frames[-1]["event_seq"]
    await raw.submit("echo", "new")
    assert (await raw.expect("job.result"))["event_seq"] == last_event_seq + 1


async def test_a_sweep_frees_usage_and_spares_what_a_session_has_yet_to_read(restored):
    restored.clock.advance(TTL)
    await restored.open()

    async def has_all_his_room():
        return (await restored.served.node.store.jobs.usage("bob"))[0] == 0

    await until(has_all_his_room)
    await resume(restored, "detached", last_event_seq=0)


async def test_a_session_that_lost_its_runtime_resumes_and_goes_on_following(old):
    raw = await resume(old, "attached", last_event_seq=0)
    end = await raw.expect("job.result")
    assert (end["job_id"], end["payload"]["result"]) == (old.ids["followed"], 2)
    numbers = [frame["event_seq"] for frame in raw.frames[1:]]
    assert numbers == list(range(1, len(old.notes["sessions"]["attached"]["frames"]) + 4))


async def test_a_subscriber_starts_from_a_number_that_the_old_session_gave(old):
    # The detached session numbered this job's three events 5, 6 and 7.
    raw = await old.served.raw(token="alice-token")
    request = {"job_id": old.ids["numbered"], "history": True, "from_event_seq": 6}
    await raw.send("job.subscribe", request)
    await raw.expect("job.result")
    assert [frame["payload"]["body"]["message"] for frame in raw.of_type("job.event")] == ["2"]
