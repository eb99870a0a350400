"""Each statement has a semicolon before it, and none after it."""

TABLES = """;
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
    )
"""
# Each has a table's name and its primary key.
COPIED: list[tuple[str, str]] = [
    ("arcp_schedules", "name"),
    ("arcp_schedule_definitions", "node, name"),
]
