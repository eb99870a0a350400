"""Each statement has a semicolon before it, and none after it."""

TABLES = """;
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
    CREATE INDEX arcp_heirs_artifact ON arcp_heirs (artifact_id)
"""
# Each has a table's name and its primary key.
COPIED = [
    ("arcp_erasures", "root, job_id"),
    ("arcp_staged", "job_id"),
    ("arcp_heirs", "job_id, artifact_id"),
]
