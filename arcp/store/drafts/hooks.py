"""Each statement has a semicolon before it, and none after it."""

TABLES = """;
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
    CREATE INDEX arcp_hook_calls_node ON arcp_hook_calls (node) WHERE node IS NOT NULL
"""
# Each has a table's name and its primary key.
COPIED: list[tuple[str, str]] = [("arcp_hooks", "hook"), ("arcp_hook_calls", "id")]
