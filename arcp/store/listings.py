"""Finding the jobs of a listing, newest first, along the index that suits it."""

from typing import Any, Literal, NamedTuple

from msgspec import Struct

from arcp.store.database import Database
from arcp.store.writes import SetApprover
from arcp.values import LIVE

AFTER_ALL_IDS = "job_~"

_IDS_AT_ONCE = 8192
_SIZE = "length(spec) + length(state)"
_HAS_LABEL = "EXISTS (SELECT 1 FROM arcp_labels WHERE job_id = arcp_jobs.id AND label = ?)"
_COMMON = 256  # A label is counted only this far.


class Listing(Struct, kw_only=True):
    """One page of unexpired jobs."""

    now: float
    limit: int
    statuses: list[str] | None = None
    agent: str | None = None
    labels: list[str] = []  # Each is `key=value`.
    owner: str | None = None
    roots: bool = False
    created_after: float | None = None
    before: tuple[float, str] | None = None


class Source(NamedTuple):
    """A stretch of one index: a principal's own jobs, those with a label, or an approver's."""

    table: Literal["arcp_jobs", "arcp_labels", "arcp_approvers"]
    principal: str
    label: str | None = None
    standing: int | None = None


class Place(NamedTuple):
    """Where a job comes in a listing, and how many bytes its row has."""

    created_at: float
    id: str
    size: int
    wanted: bool


class _Conditions:
    def __init__(self) -> None:
        self.texts: list[str] = []
        self.values: list[Any] = []

    def add(self, text: str, *values: Any) -> None:
        self.texts.append(text)
        self.values += values

    def __str__(self) -> str:
        return " AND ".join(self.texts)


class Listings:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def principals(self) -> list[str]:
        # Hops from one name to the next along the index; DISTINCT would read every job.
        found = await self._database.rows(
            "WITH RECURSIVE names (name) AS (SELECT min(principal) FROM arcp_jobs UNION ALL "
            "SELECT (SELECT min(principal) FROM arcp_jobs WHERE principal > name) FROM names "
            "WHERE name IS NOT NULL) SELECT name FROM names WHERE name IS NOT NULL"
        )
        return [row[0] for row in found]

    async def source_of_owner(self, principal: str, query: Listing) -> Source:
        """With labels, that of the rarest. If all are common, few jobs may have the status."""
        own = Source("arcp_jobs", principal)
        by_status = _status_index(query.statuses) is not None
        if len(query.labels) == 1 and not by_status:
            return Source("arcp_labels", principal, query.labels[0])
        if not query.labels:
            return own
        counts = await self._database.rows(
            "SELECT (SELECT count(*) FROM (SELECT 1 FROM arcp_labels WHERE principal = ? "
            "AND label = value ORDER BY created_at LIMIT ?) some_jobs), value FROM {each}",
            principal,
            _COMMON,
            query.labels,
        )
        count, label = min((row[0], row[1]) for row in counts)
        return own if count == _COMMON and by_status else Source("arcp_labels", principal, label)

    @staticmethod
    def sources_of_approver(name: str, query: Listing) -> list[Source]:
        """A job that waits only for others is not among those that are `input_required`."""
        standings: tuple[int | None, ...] = (None,)
        if query.statuses == ["input_required"]:
            standings = (SetApprover.AWAITED,)
        elif query.statuses is not None and set(query.statuses).issubset(LIVE):
            standings = (SetApprover.AWAITED, SetApprover.LIVE)
        return [Source("arcp_approvers", name, standing=standing) for standing in standings]

    async def page(self, source: Source, query: Listing) -> list[Place]:
        """The jobs that it passes over may count too, as not `wanted`, so that a read is short."""
        is_own = source.table == "arcp_jobs"
        id = "id" if is_own else "job_id"
        tests, checks = _stretch(source, query, id), _checks(source, query)
        order = f"ORDER BY created_at DESC, {id} DESC LIMIT ?"
        if not is_own:
            job = "FROM arcp_jobs WHERE id = found.job_id"
            select = (
                f"SELECT created_at, job_id, coalesce((SELECT {_SIZE} {job}), 0), "
                f"coalesce((SELECT {checks} {job}), FALSE) FROM "
                f"(SELECT created_at, job_id FROM {source.table} WHERE {tests} {order}) found "
                "ORDER BY created_at DESC, job_id DESC"
            )
        elif self._database.shared:  # Only SQLite reads on the loop.
            select = (
                f"SELECT created_at, id, {_SIZE}, TRUE FROM arcp_jobs WHERE {checks} AND {tests} "
            )
            select += order
        else:
            select = (
                f"SELECT created_at, id, {_SIZE}, {checks} FROM arcp_jobs WHERE {tests} {order}"
            )
        found = await self._database.rows(select, *checks.values, *tests.values, query.limit)
        return [Place(*row) for row in found]

    async def ending_with(self, ending: str, below: str) -> tuple[str | None, str | None]:
        """The newest id that ends so among the next ones under `below`, and the last of those.

        `ending` has only letters and digits. An index of endings would cost every job a write.
        """
        ((found, last),) = await self._database.rows(
            "SELECT max(CASE WHEN id LIKE ? THEN id END), min(id) FROM "
            "(SELECT id FROM arcp_jobs WHERE id < ? ORDER BY id DESC LIMIT ?) some_jobs",
            f"%{ending}",
            below,
            _IDS_AT_ONCE,
        )
        return found, last

    async def ties(self, name: str, ids: list[str]) -> dict[str, tuple[str, bool]]:
        """For each of these jobs that is stored, its owner and whether `name` is an approver."""
        found = await self._database.rows(
            "SELECT id, principal, (SELECT 1 FROM arcp_approvers named "
            "WHERE job_id = arcp_jobs.id AND named.principal = ?) FROM arcp_jobs WHERE id {in}",
            name,
            ids,
        )
        return {id: (owner, bool(is_named)) for id, owner, is_named in found}

    async def is_approver_of_artifact(self, name: str, artifact_id: str) -> bool:
        """Whether a job that names the approver has made it, or has it in its input and lives."""
        found = await self._database.rows(
            "SELECT 1 FROM arcp_approvers WHERE principal = ? AND job_id IN ("
            "SELECT job_id FROM arcp_artifacts WHERE id = ? "
            "UNION ALL SELECT job_id FROM arcp_pins WHERE artifact_id = ?) LIMIT 1",
            name,
            artifact_id,
            artifact_id,
        )
        return bool(found)


def _stretch(source: Source, query: Listing, id: str) -> _Conditions:
    """What the source's index decides."""
    tests = _Conditions()
    tests.add("principal = ?", source.principal)
    if source.label is not None:
        tests.add("label = ?", source.label)
    if source.standing is not None:
        # This selects the partial index. With `>`, SQLite would read that whole range of it.
        tests.add("standing <> 0 AND standing = ?", source.standing)
    if source.table == "arcp_jobs":
        if index := _status_index(query.statuses):
            tests.add(index)
        if query.agent is not None:
            tests.add("{agent_name} = ?", query.agent.partition("@")[0])
    if query.created_after is not None:
        tests.add("created_at > ?", query.created_after)
    if query.before is not None:
        time, last = query.before
        tests.add(f"created_at <= ? AND (created_at < ? OR {id} < ?)", time, time, last)
    return tests


def _status_index(statuses: list[str] | None) -> str | None:
    """The condition that selects a partial index which has all such jobs."""
    if statuses is None:
        return None
    if statuses in (["pending"], ["input_required"]):
        return f"status = '{statuses[0]}'"
    if set(statuses).issubset(LIVE):
        return "finished_at IS NULL"
    if set(statuses).isdisjoint((*LIVE, "success")):
        return "finished_at IS NOT NULL AND status <> 'success'"
    return None


def _checks(source: Source, query: Listing) -> _Conditions:
    """What only the job's row can tell."""
    checks = _Conditions()
    checks.add("(retain_until IS NULL OR retain_until > ?)", query.now)
    if query.statuses is not None:
        checks.add("status {in}", query.statuses)
    if query.agent is not None and "@" in query.agent:
        checks.add("agent = ?", query.agent)
    elif query.agent is not None and source.table != "arcp_jobs":
        checks.add("{agent_name} = ?", query.agent)
    if query.owner is not None and source.table == "arcp_approvers":
        checks.add("principal = ?", query.owner)
    if query.roots:
        checks.add("child = 0")
    for label in query.labels:
        if label != source.label:
            checks.add(_HAS_LABEL, label)
    return checks
