import dataclasses

import pytest

from arcp.store.store import open_store
from tests.chaos import audit
from tests.chaos.run import FAULTS, INTRUDERS, WATCH_FOR_INTRUDERS, run
from tests.support.daemon import require


@pytest.mark.timeout(300)
@pytest.mark.parametrize("kind", FAULTS)
async def test_a_short_run_loses_nothing(kind, tmp_path):
    if kind == "cluster":
        require("initdb", "nginx")
    report = await run(kind, 400, 1, tmp_path)
    assert [case for case in report.cases if audit.faults_of(case)] == []
    assert not any(report.counts.values()), (tmp_path / "nodes.log").read_text()
    assert sum(case.stored[-1][0] == "result" for case in report.cases) > 200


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
