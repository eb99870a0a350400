"""What counts against a principal's `stored_bytes`. Each charge comes back when its row goes.

| Charged | Given back by |
|---|---|
| The data of logs, memos, calls and artifacts' pieces | Its length, as each row is deleted |
| The rest of a new job, of an artifact and of a tombstone | The row's `charged` column |
| What a job gains later: signals, pins, memos' names, a large state | Its row in `arcp_tabs` |
| A session, its ledger and its watchers' rows | Their size, if the row names a principal |

A session that version 1 stored names no principal until it is resumed.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, cast, get_args

from arcp.store import rows
from arcp.store import writes as w
from arcp.store.database import Sql
from arcp.store.rows import JobRow

Writes = dict[type[w.Write], list[w.Write]]

# These stand for a row's ids, numbers and index entries. The first two are a stored format.
ROW = 100
SESSION_ROW = 200
ARTIFACT_ROW = 200
_JOB_ROW = 600
_PLAIN_JOB = _JOB_ROW + 200
_TOMBSTONE_ROW = 150
_SMALL_STATE = 512  # A state up to this size needs no entry on the job's tab.

_CHARGE = (
    "INSERT INTO arcp_usage VALUES (?, ?, ?) ON CONFLICT (principal, shard) "
    "DO UPDATE SET bytes = arcp_usage.bytes + excluded.bytes"
)
# The lock keeps the sweeper from deleting a job before its tab is written.
_TABS = (
    "SELECT id, principal, coalesce((SELECT state FROM arcp_tabs WHERE job_id = arcp_jobs.id), 0) "
    "FROM arcp_jobs WHERE id {in} {for_key_share}"
)
_ADD_TO_TAB = (
    "INSERT INTO arcp_tabs VALUES (?, ?, ?) ON CONFLICT (job_id) DO UPDATE "
    "SET bytes = arcp_tabs.bytes + excluded.bytes, state = arcp_tabs.state + excluded.state"
)
_LEDGERS = (
    f"SELECT principal, (SELECT coalesce(sum(length(data) + {ROW}), 0) FROM arcp_ledger "
    "WHERE session_id = arcp_sessions.id) FROM arcp_sessions "
    "WHERE id {in} AND principal IS NOT NULL"
)
_UNNAMED_WATCHERS = (
    "SELECT (SELECT principal FROM arcp_sessions WHERE id = session_id), job_id, session_id "
    "FROM arcp_watchers WHERE session_id {in} AND principal IS NULL {for_update}"
)
_NAME_WATCHER = "UPDATE arcp_watchers SET principal = ? WHERE job_id = ? AND session_id = ?"
_OnTab = w.PostSignal | w.PostToLiveJob | w.ReplyToSignal | w.PinArtifact | w.AddMemo | w.AddPart
_ON_TABS = frozenset(get_args(_OnTab))


async def charge(sql: Sql, usage: Mapping[str, int], shard: int) -> None:
    # This comes last in its transaction and is sorted, so that two nodes cannot deadlock here.
    if usage:
        await sql.many(_CHARGE, [(name, shard, size) for name, size in sorted(usage.items())])


def estimate_of_job(job: JobRow) -> int:
    """About its `size_of_job`. Only a lease makes a new job's spec or state large."""
    if job.spec.lease is None and job.spec.request is None:
        return _PLAIN_JOB + 2 * len(job.idempotency_key or "") + len(job.spec.input)
    return size_of_job(job, len(rows.encode(job.spec)) + len(rows.encode(job.state)))


def size_of_job(job: JobRow, encoded: int) -> int:
    """Of its row. `encoded` is the size of its spec and state."""
    names = 3 * len(job.principal.encode()) + 2 * len(job.agent)  # They are in indexes too.
    return _JOB_ROW + encoded + names + 2 * len((job.idempotency_key or "").encode())


def size_of_tombstone(principal: str, key: str | None) -> int:
    return _TOMBSTONE_ROW + 3 * len(principal.encode()) + 2 * len((key or "").encode())


def size_beside_job(write: w.Write) -> int:
    """Of a row that belongs to a job, without the data of a memo."""
    match write:
        case w.AddMemo() | w.AddPart():
            return ROW + 2 * len(write.name)
        case w.PostSignal() | w.PostToLiveJob():
            return 2 * ROW + len(write.body)
        case w.AddLabel():
            return 2 * (ROW + len(write.label.encode()))
        case w.ReplyToSignal():
            return len(write.reply)
        case w.KeepCredential():
            return 2 * ROW + len(write.sealed)
    return 2 * ROW


def adds_to_tabs(writes: Writes) -> bool:
    """Most commits do not, and this is all that they pay."""
    update: Any
    for update in writes.get(w.UpdateJob, ()):
        if len(update.state) > _SMALL_STATE:
            return True
    return not _ON_TABS.isdisjoint(writes)


async def add_to_tabs(sql: Sql, writes: Writes, usage: dict[str, int]) -> None:
    """Charge for what `writes` add to stored jobs, and take out those whose job is gone.

    A state is charged at the largest size that it has had.
    """
    added: Counter[str] = Counter()
    kinds = [kind for kind in _ON_TABS if kind in writes]
    for kind in kinds:
        for write in cast(list[_OnTab], writes[kind]):
            added[write.job_id] += size_beside_job(write)
    states = {
        update.job_id: len(update.state) - _SMALL_STATE
        for update in cast(Sequence[w.UpdateJob], writes.get(w.UpdateJob, ()))
        if len(update.state) > _SMALL_STATE
    }
    found = await sql.rows(_TABS, list(added.keys() | states.keys()))
    tabs = []
    for id, principal, largest_state in found:
        growth = max(0, states.get(id, 0) - largest_state)
        if size := added.pop(id, 0) + growth:
            tabs.append((id, size, growth))
            usage[principal] += size
    principals = {id: principal for id, principal, _ in found}
    for part in cast(Sequence[w.AddPart], writes.get(w.AddPart, ())):
        if part.job_id in principals:
            usage[principals[part.job_id]] += len(part.data)
    if tabs:
        await sql.many(_ADD_TO_TAB, sorted(tabs))
    for kind in kinds if added else ():
        # Nothing would ever delete such a row.
        writes[kind] = [one for one in writes[kind] if cast(_OnTab, one).job_id not in added]


async def size_of_ledger(sql: Sql, session: str) -> int:
    return sum(int(size) for _, size in await sql.rows(_LEDGERS, [session]))


async def trim_ledgers(sql: Sql, trims: list[w.TrimLedger], usage: dict[str, int]) -> None:
    """Make these writes, and give back what the ledgers have lost by them."""
    sessions = list({trim.session_id for trim in trims})
    for principal, size in await sql.rows(_LEDGERS, sessions):
        usage[principal] -= int(size)
    await sql.many(w.TrimLedger.statement, [(one.session_id, one.first_kept) for one in trims])
    for principal, size in await sql.rows(_LEDGERS, sessions):
        usage[principal] += int(size)


async def charge_sessions(sql: Sql, writes: Writes, usage: dict[str, int]) -> None:
    """For the sessions and watchers that `writes` have added. A row that was there is free."""
    for opened in cast(Sequence[w.OpenSession], writes.get(w.OpenSession, ())):
        usage[opened.principal] += SESSION_ROW + len(opened.terms)
    watchers = cast(Sequence[w.AddWatcher], writes.get(w.AddWatcher, ()))
    if sessions := list({watcher.session_id for watcher in watchers}):
        found = await sql.rows(_UNNAMED_WATCHERS, sessions)
        if named := [tuple(row) for row in found if row[0] is not None]:
            await sql.many(_NAME_WATCHER, named)
        for principal, _, _ in named:
            usage[principal] += ROW
