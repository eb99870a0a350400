"""Each statement has a semicolon before it, and none after it."""

TABLES = """;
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
    FROM arcp_jobs GROUP BY 1, 2, 3
"""
# Each has a table's name and its primary key.
COPIED = [("arcp_spending", "principal, day, agent, currency, shard")]
