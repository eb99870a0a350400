"""Whether idempotency keys are taken, where asking about each one would cost too much."""

from arcp.store.database import Sql

# A key that our client generates is `key_` and a ULID, so a later one sorts above an earlier one.
BELOW_GENERATED = "key_0"
ABOVE_GENERATED = "key_1"
GENERATED_LENGTH = 30

_HIGHEST = (
    "SELECT idempotency_key FROM {} WHERE principal = ? AND idempotency_key > ? "
    "AND idempotency_key < ? ORDER BY idempotency_key DESC LIMIT 1"
)


def is_chosen(key: str | None) -> bool:
    """False for no key, a generated one, and a child's, which is its parent's id and a call."""
    if key is None:
        return False
    if len(key) == GENERATED_LENGTH:
        return not BELOW_GENERATED < key < ABOVE_GENERATED
    return not (key.startswith("job_") and key[GENERATED_LENGTH:].startswith("/"))


async def highest_generated_key(sql: Sql, principal: str) -> str:
    """No job of the principal, stored or swept, has a key of that form above this."""
    # Keys of other lengths count too, since passing over them could take any time.
    values = (principal, BELOW_GENERATED, ABOVE_GENERATED)
    # One statement, so that a job being swept is seen in one table or the other.
    (found,) = await sql.rows(
        f"SELECT ({_HIGHEST.format('arcp_jobs')}), ({_HIGHEST.format('arcp_tombstones')})",
        *values,
        *values,
    )
    return max(key or BELOW_GENERATED for key in found)
