"""The tables, as a list of migrations. A store's version is how many it has had.

Never edit a released migration: append one, and keep a store of each version in the tests.
"""

from arcp.ids import new_id
from arcp.store.database import Sql, StoreError

MIGRATIONS = [
    """
    CREATE TABLE arcp_meta (name {text} PRIMARY KEY, value {text} NOT NULL);

    -- `node` is the owner, the only one that may append to the log. `due_at` is when some node
    -- must look at an unowned job. Only a finish sets `retain_until` and `sweep_at`.
    CREATE TABLE arcp_jobs (
        id {text} PRIMARY KEY, principal {text} NOT NULL, agent {text} NOT NULL,
        idempotency_key {text}, fingerprint {bytes}, session_id {text},
        created_at {time} NOT NULL, spec {bytes} NOT NULL,
        status {text} NOT NULL, node {text}, due_at {time}, state {bytes} NOT NULL,
        finished_at {time}, retain_until {time}, sweep_at {time}
    );
    CREATE INDEX arcp_jobs_listed ON arcp_jobs (principal, created_at);
    CREATE INDEX arcp_jobs_agent ON arcp_jobs (principal, {agent_name}, created_at);
    CREATE INDEX arcp_jobs_failed ON arcp_jobs (principal, created_at)
        WHERE finished_at IS NOT NULL AND status <> 'success';
    CREATE UNIQUE INDEX arcp_jobs_key ON arcp_jobs (principal, idempotency_key)
        WHERE idempotency_key IS NOT NULL;
    CREATE INDEX arcp_jobs_live ON arcp_jobs (principal, created_at) WHERE finished_at IS NULL;
    CREATE INDEX arcp_jobs_queue ON arcp_jobs ({queue_order})
        WHERE node IS NULL AND finished_at IS NULL;
    CREATE INDEX arcp_jobs_due ON arcp_jobs (due_at) WHERE due_at IS NOT NULL;
    CREATE INDEX arcp_jobs_sweep ON arcp_jobs (sweep_at) WHERE sweep_at IS NOT NULL;

    -- A row holds consecutive records, one a line; `last` is the position of the final one.
    CREATE TABLE arcp_log (
        job_id {text} NOT NULL, last BIGINT NOT NULL, data {bytes} NOT NULL,
        PRIMARY KEY (job_id, last)
    );
    {uncompressed};
    -- From `pos` on, the submitting session numbered the job's records from `seq`.
    CREATE TABLE arcp_marks (
        job_id {text} NOT NULL, pos BIGINT NOT NULL, seq BIGINT NOT NULL,
        PRIMARY KEY (job_id, pos)
    ) {compact};
    -- What a later attempt needs: the input, recorded steps, answers and children.
    CREATE TABLE arcp_memos (
        job_id {text} NOT NULL, name {text} NOT NULL, data {bytes} NOT NULL,
        PRIMARY KEY (job_id, name)
    );
    -- Cancels and answers on their way to the owner.
    CREATE TABLE arcp_signals (
        job_id {text} NOT NULL, id {text} NOT NULL, body {bytes} NOT NULL, reply {bytes},
        PRIMARY KEY (job_id, id)
    );
    CREATE INDEX arcp_signals_open ON arcp_signals (id) WHERE reply IS NULL;
    -- Sessions, besides the submitter, that have followed a job.
    CREATE TABLE arcp_watchers (
        job_id {text} NOT NULL, session_id {text} NOT NULL, PRIMARY KEY (job_id, session_id)
    ) {compact};

    CREATE TABLE arcp_tombstones (
        number {serial}, job_id {text} NOT NULL UNIQUE, principal {text} NOT NULL,
        idempotency_key {text}, fingerprint {bytes},
        finished_at {time} NOT NULL, expired_at {time} NOT NULL
    );
    CREATE INDEX arcp_tombstones_key ON arcp_tombstones (principal, idempotency_key)
        WHERE idempotency_key IS NOT NULL;

    -- `epoch` rises at each resume, and fences the connection before it.
    CREATE TABLE arcp_sessions (
        id {text} PRIMARY KEY, token_hash {bytes} NOT NULL UNIQUE, epoch BIGINT NOT NULL,
        node {text}, expires_at {time}, terms {bytes} NOT NULL
    );
    CREATE INDEX arcp_sessions_expiry ON arcp_sessions (expires_at);
    CREATE TABLE arcp_ledger (
        session_id {text} NOT NULL, number BIGINT NOT NULL, data {bytes} NOT NULL,
        PRIMARY KEY (session_id, number)
    ) {compact};

    -- `sha256` is set when the upload completes. An artifact stays while it has a pin.
    CREATE TABLE arcp_artifacts (
        id {text} PRIMARY KEY, principal {text} NOT NULL, job_id {text},
        content_type {text}, size BIGINT NOT NULL, sha256 {text}, expires_at {time}
    );
    CREATE INDEX arcp_artifacts_job ON arcp_artifacts (job_id) WHERE job_id IS NOT NULL;
    CREATE INDEX arcp_artifacts_expiry ON arcp_artifacts (expires_at);
    CREATE TABLE arcp_pieces (
        artifact_id {text} NOT NULL, start BIGINT NOT NULL, data {bytes} NOT NULL,
        PRIMARY KEY (artifact_id, start)
    );
    CREATE TABLE arcp_pins (
        job_id {text} NOT NULL, artifact_id {text} NOT NULL, PRIMARY KEY (job_id, artifact_id)
    );
    CREATE INDEX arcp_pins_artifact ON arcp_pins (artifact_id);

    -- A row stands from before a credential is issued until it is revoked.
    CREATE TABLE arcp_credentials (
        id {text} PRIMARY KEY, job_id {text} NOT NULL, sealed {bytes},
        revoke_at {time}, failures BIGINT NOT NULL, last_error {text}
    );
    CREATE INDEX arcp_credentials_job ON arcp_credentials (job_id);
    CREATE INDEX arcp_credentials_due ON arcp_credentials (revoke_at);

    -- Stored bytes. A principal's total is spread over shards, so that nodes rarely share a row.
    CREATE TABLE arcp_usage (
        principal {text} NOT NULL, shard BIGINT NOT NULL, bytes BIGINT NOT NULL,
        PRIMARY KEY (principal, shard)
    ) {compact};

    -- A node takes a new id each time that it joins. Without its row it can write nothing.
    CREATE TABLE arcp_nodes (
        id {text} PRIMARY KEY, seen_at {time} NOT NULL, report {bytes} NOT NULL
    );
    -- Apart from its node's row, so that a commit that waits does not hold up the heartbeat.
    CREATE TABLE arcp_commits (node {text} PRIMARY KEY, number BIGINT NOT NULL)
    """,
    """
    -- A node of version 1 would take a waiting job for a lost one. Without its row it can write
    -- nothing, and without `store_version` it cannot join again.
    DELETE FROM arcp_commits;
    DROP TABLE arcp_nodes;
    CREATE TABLE arcp_nodes (
        id {text} PRIMARY KEY, seen_at {time} NOT NULL, report {bytes} NOT NULL,
        store_version BIGINT NOT NULL
    );
    -- Its sweeper needs no row, and would leave a job's calls behind. This column stops it.
    ALTER TABLE arcp_tombstones ADD COLUMN store_version BIGINT NOT NULL DEFAULT 1;
    {no_default_version};

    -- Tombstones are capped for each principal. Those with a key that it chose count apart.
    ALTER TABLE arcp_tombstones ADD COLUMN chosen BIGINT NOT NULL DEFAULT 0;
    UPDATE arcp_tombstones SET chosen = 1
    WHERE NOT (length(idempotency_key) = 30 AND substr(idempotency_key, 1, 5) = 'key_0')
        AND NOT (substr(idempotency_key, 1, 4) = 'job_' AND substr(idempotency_key, 31, 1) = '/');
    CREATE INDEX arcp_tombstones_own ON arcp_tombstones (principal, chosen, number);
    CREATE TABLE arcp_tombstone_counts (
        principal {text} NOT NULL, chosen BIGINT NOT NULL, kept BIGINT NOT NULL,
        PRIMARY KEY (principal, chosen)
    ) {compact};
    CREATE INDEX arcp_tombstone_counts_kept ON arcp_tombstone_counts (chosen, kept);
    INSERT INTO arcp_tombstone_counts
    SELECT principal, chosen, count(*) FROM arcp_tombstones GROUP BY principal, chosen;
    -- What was charged for a row, or to whom, so that its deletion gives back the same. A tab has
    -- the `bytes` that a job has gained since its acceptance, of which `state` are its state's.
    ALTER TABLE arcp_tombstones ADD COLUMN charged BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE arcp_jobs ADD COLUMN charged BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE arcp_artifacts ADD COLUMN charged BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE arcp_sessions ADD COLUMN principal {text};
    ALTER TABLE arcp_watchers ADD COLUMN principal {text};
    CREATE INDEX arcp_watchers_session ON arcp_watchers (session_id, principal);
    CREATE TABLE arcp_tabs (
        job_id {text} PRIMARY KEY, bytes BIGINT NOT NULL, state BIGINT NOT NULL
    ) {compact};
    -- Version 1 charged only for data. Its sessions soon lapse, or are charged when they resume.
    UPDATE arcp_tombstones
    SET charged = 150 + 3 * length(principal) + 2 * coalesce(length(idempotency_key), 0);
    UPDATE arcp_jobs SET charged = 600 + length(spec) + length(state) + 2 * length(agent)
        + 3 * length(principal) + 2 * coalesce(length(idempotency_key), 0)
        + (SELECT coalesce(sum(200 + length(body) + coalesce(length(reply), 0)), 0)
            FROM arcp_signals WHERE job_id = arcp_jobs.id)
        + (SELECT coalesce(sum(100 + 2 * length(name)), 0) FROM arcp_memos
            WHERE job_id = arcp_jobs.id);
    UPDATE arcp_artifacts SET charged = 200 + coalesce(length(content_type), 0)
        + 100 * (SELECT count(*) FROM arcp_pieces WHERE artifact_id = arcp_artifacts.id);
    INSERT INTO arcp_usage SELECT principal, 0, sum(charged) FROM (
        SELECT principal, charged FROM arcp_tombstones
        UNION ALL SELECT principal, charged FROM arcp_jobs
        UNION ALL SELECT principal, charged FROM arcp_artifacts
    ) kept WHERE true GROUP BY principal
    ON CONFLICT (principal, shard) DO UPDATE SET bytes = arcp_usage.bytes + excluded.bytes;
    -- A job, session or artifact that is gone, and whose other rows are still being deleted.
    CREATE TABLE arcp_debris (
        principal {text} NOT NULL, kind {text} NOT NULL, id {text} NOT NULL,
        PRIMARY KEY (principal, kind, id)
    ) {compact};
    -- What has expired and is still needed names one session or live job that needs it.
    CREATE TABLE arcp_holders (id {text} PRIMARY KEY, version {time} NOT NULL) {compact};
    ALTER TABLE arcp_jobs ADD COLUMN held_by {text};
    CREATE INDEX arcp_jobs_held ON arcp_jobs (held_by, id) WHERE held_by IS NOT NULL;
    ALTER TABLE arcp_artifacts ADD COLUMN held_by {text};
    CREATE INDEX arcp_artifacts_held ON arcp_artifacts (held_by) WHERE held_by IS NOT NULL;
    DROP INDEX arcp_artifacts_expiry;
    CREATE INDEX arcp_artifacts_expiry ON arcp_artifacts (expires_at) WHERE held_by IS NULL;
    CREATE INDEX arcp_credentials_failed ON arcp_credentials (failures) WHERE failures > 0;

    -- Its jobs are freed. Only a node knows the `resume_window`, so its sessions go to a node
    -- that is dead, and whoever removes that gives them their expiry.
    UPDATE arcp_jobs SET node = NULL, due_at = 0 WHERE finished_at IS NULL AND node IS NOT NULL;
    UPDATE arcp_sessions SET node = 'node_before_upgrade' WHERE node IS NOT NULL;
    INSERT INTO arcp_nodes
    SELECT node, 0, CAST('{{"host": "store version 1", "offers": [], "running": 0,
        "max_running": 0, "sessions": 0, "draining": true, "started_at": 0, "timeout": 0}}'
        AS {bytes}), 1
    FROM arcp_sessions WHERE node IS NOT NULL LIMIT 1;

    -- A durable job that is set aside has a `wake_at`, and is no part of the queue. `stranded` is
    -- set once its log says that no node has its agent.
    ALTER TABLE arcp_jobs ADD COLUMN wake_at {time};
    ALTER TABLE arcp_jobs ADD COLUMN stranded BIGINT;
    -- `rank` and `max_running` repeat what the queue needs of the spec.
    ALTER TABLE arcp_jobs ADD COLUMN rank BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE arcp_jobs ADD COLUMN max_running BIGINT;
    DROP INDEX arcp_jobs_queue;
    CREATE INDEX arcp_jobs_queue ON arcp_jobs (agent, principal, rank, created_at)
        WHERE node IS NULL AND finished_at IS NULL AND wake_at IS NULL AND status = 'pending';
    CREATE INDEX arcp_jobs_timed ON arcp_jobs (agent, principal, wake_at)
        WHERE wake_at IS NOT NULL AND node IS NULL AND wake_at <> 1e18;
    -- A row for each job that runs under a cap, with the names whose caps it counts against.
    CREATE TABLE arcp_places (
        node {text} NOT NULL, number BIGINT NOT NULL, agent {text}, principal {text},
        PRIMARY KEY (node, number)
    ) {compact};
    CREATE INDEX arcp_places_agent ON arcp_places (agent) WHERE agent IS NOT NULL;
    CREATE INDEX arcp_places_principal ON arcp_places (principal) WHERE principal IS NOT NULL;
    -- The latest starts of an agent with a rate, as many as that allows in its period.
    CREATE TABLE arcp_starts (
        agent {text} NOT NULL, number BIGINT NOT NULL, started_at {time} NOT NULL,
        PRIMARY KEY (agent, number)
    ) {compact};
    -- Who was served last by an agent with a cap, or by the nodes that have the same agents.
    CREATE TABLE arcp_turns (
        name {text} PRIMARY KEY, principal {text} NOT NULL, starts BIGINT NOT NULL
    ) {compact};
    CREATE INDEX arcp_jobs_pending ON arcp_jobs (principal, created_at) WHERE status = 'pending';
    CREATE INDEX arcp_jobs_wake ON arcp_jobs (agent, wake_at)
        WHERE wake_at IS NOT NULL AND node IS NULL;
    CREATE INDEX arcp_jobs_aside ON arcp_jobs (agent)
        WHERE wake_at IS NOT NULL AND node IS NULL AND stranded IS NULL;

    -- What became of a job's calls, in the order in which its agent learned of it.
    CREATE TABLE arcp_calls (
        job_id {text} NOT NULL, number BIGINT NOT NULL, data {bytes} NOT NULL,
        PRIMARY KEY (job_id, number)
    );

    -- `child` repeats what a listing needs of the spec. In version 1 a child's key shows it too.
    ALTER TABLE arcp_jobs ADD COLUMN child BIGINT NOT NULL DEFAULT 0;
    UPDATE arcp_jobs SET child = 1
    WHERE substr(idempotency_key, 1, 4) = 'job_' AND substr(idempotency_key, 31, 1) = '/';
    -- A label is `key=value`. `principal` is the job's owner here, and an approver in the next.
    CREATE TABLE arcp_labels (
        job_id {text} NOT NULL, label {text} NOT NULL, principal {text} NOT NULL,
        created_at {time} NOT NULL, PRIMARY KEY (job_id, label)
    ) {compact};
    CREATE INDEX arcp_labels_listed ON arcp_labels (principal, label, created_at, job_id);
    -- `standing` is 2 while an open question names that approver, else 1 until the job's end.
    CREATE TABLE arcp_approvers (
        job_id {text} NOT NULL, principal {text} NOT NULL, created_at {time} NOT NULL,
        standing BIGINT NOT NULL, PRIMARY KEY (job_id, principal)
    ) {compact};
    CREATE INDEX arcp_approvers_listed ON arcp_approvers (principal, created_at, job_id);
    CREATE INDEX arcp_approvers_live ON arcp_approvers (principal, standing, created_at, job_id)
        WHERE standing <> 0;
    CREATE INDEX arcp_jobs_asking ON arcp_jobs (principal, created_at)
        WHERE status = 'input_required';

    -- What was spent on each day since 1970, in UTC. `amount` is a decimal, and for the empty
    -- currency it counts accepted jobs. Each node adds to one shard, and nothing is ever deleted.
    CREATE TABLE arcp_spending (
        principal {text} NOT NULL, day BIGINT NOT NULL, agent {text} NOT NULL,
        currency {text} NOT NULL, shard BIGINT NOT NULL, amount {text} NOT NULL,
        PRIMARY KEY (principal, day, agent, currency, shard)
    ) {compact};
    CREATE INDEX arcp_spending_days ON arcp_spending (day, principal, agent, currency, shard);
    INSERT INTO arcp_spending
    SELECT principal, {day_of_creation}, {agent_name}, '', 0, CAST(count(*) AS TEXT)
    FROM arcp_jobs GROUP BY 1, 2, 3;

    -- A job with a delayed start joined the queue at `queued_at`, and any other at its creation.
    ALTER TABLE arcp_jobs ADD COLUMN queued_at {time};

    -- A schedule has had its `fingerprint` from `since` on. No tick up to `done_at` fires any more.
    -- `node` is submitting a tick's job. Each change of the row raises `version`.
    CREATE TABLE arcp_schedules (
        name {text} PRIMARY KEY, fingerprint {text} NOT NULL, since {time} NOT NULL,
        version BIGINT NOT NULL, node {text}, done_at {time} NOT NULL,
        last_at {time}, last_job_id {text}, last_problem {text}
    );
    -- Each node's own definitions. A row counts only while its node is a member.
    CREATE TABLE arcp_schedule_definitions (
        node {text} NOT NULL, name {text} NOT NULL, defined_at {time} NOT NULL,
        data {bytes} NOT NULL, PRIMARY KEY (node, name)
    );

    -- A hook is `occasion:name`. Some node last had it at `seen_at`.
    CREATE TABLE arcp_hooks (hook {text} PRIMARY KEY, seen_at {time} NOT NULL) {compact};
    -- A call of a hook that is owed. It outlasts its job. On a shared store, `node` is making it.
    CREATE TABLE arcp_hook_calls (
        id {text} PRIMARY KEY, hook {text} NOT NULL, principal {text} NOT NULL,
        job_id {text} NOT NULL, due_at {time} NOT NULL, node {text}, failures BIGINT NOT NULL,
        failing_since {time}, charged BIGINT NOT NULL, data {bytes} NOT NULL
    );
    CREATE INDEX arcp_hook_calls_due ON arcp_hook_calls (hook, due_at, id);
    CREATE INDEX arcp_hook_calls_lanes ON arcp_hook_calls (hook, principal, due_at, id);
    CREATE INDEX arcp_hook_calls_node ON arcp_hook_calls (node) WHERE node IS NOT NULL;

    -- A job that is to be erased with its descendants, since `root` was deleted. Its children
    -- have rows of their own up to the idempotency key `listed`.
    CREATE TABLE arcp_erasures (
        root {text} NOT NULL, job_id {text} NOT NULL, principal {text} NOT NULL,
        listed {text} NOT NULL, PRIMARY KEY (root, job_id)
    ) {compact};
    -- That node has stored memos of a job ahead of its row, which may never come.
    CREATE TABLE arcp_staged (
        job_id {text} PRIMARY KEY, principal {text} NOT NULL, node {text} NOT NULL
    ) {compact};
    -- A rerun's kept values name this artifact of another job, so it lasts as long as either.
    CREATE TABLE arcp_heirs (
        job_id {text} NOT NULL, artifact_id {text} NOT NULL, PRIMARY KEY (job_id, artifact_id)
    ) {compact};
    CREATE INDEX arcp_heirs_artifact ON arcp_heirs (artifact_id);
    ALTER TABLE arcp_artifacts ADD COLUMN name {text}
    """,
]


async def migrate(transaction: Sql, version: int, to: int | None = None) -> None:
    """Bring the tables from `version`, which is 0 where there are none, `to` the latest."""
    to = to or len(MIGRATIONS)
    for migration in MIGRATIONS[version:to]:
        lines = (line for line in migration.splitlines() if not line.lstrip().startswith("--"))
        for statement in "\n".join(lines).split(";"):
            await transaction.rows(statement)
    if version == 0:
        await transaction.many(
            "INSERT INTO arcp_meta VALUES (?, ?)", [("version", "0"), ("id", new_id("store"))]
        )
    if version < to:
        await transaction.rows("UPDATE arcp_meta SET value = ? WHERE name = 'version'", str(to))


async def read_version(sql: Sql, name: str) -> int:
    """Refuses a store from a later release."""
    found = await sql.rows("SELECT value FROM arcp_meta WHERE name = 'version'")
    if not found or not found[0][0].isdecimal():
        raise StoreError(f"the store {name} is corrupt: it names no version", retryable=False)
    if (version := int(found[0][0])) > len(MIGRATIONS):
        raise StoreError(
            f"the store {name} has version {version}, newer than the {len(MIGRATIONS)} that "
            "this release reads; upgrade arcp",
            retryable=False,
        )
    return version
