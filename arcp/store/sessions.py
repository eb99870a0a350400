"""Stored sessions: their terms, and the ledger of what each follows and has numbered."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from arcp.errors import ResumeWindowExpired
from arcp.store.database import Database, Row, Sql
from arcp.store.nodes import require_member
from arcp.store.rows import SessionRow

T = TypeVar("T")


class Sessions:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def by_token(self, token_hash: bytes) -> SessionRow | None:
        found = await self._database.rows(
            "SELECT id, epoch, expires_at, terms FROM arcp_sessions WHERE token_hash = ?",
            token_hash,
        )
        return SessionRow(*found[0]) if found else None

    async def take(
        self,
        token_hash: bytes,
        new_hash: bytes,
        terms: bytes,
        node: str,
        restore: Callable[[Sql, int], Awaitable[T]],
    ) -> T:
        """Move a session to `node`, and return `restore` of the transaction and its new epoch.

        If `restore` raises, the session and its token stay as they were.
        """
        async with self._database.transaction() as sql:
            await require_member(sql, node)
            taken = await sql.rows(
                "UPDATE arcp_sessions SET token_hash = ?, terms = ?, node = ?, epoch = epoch + 1, "
                "expires_at = NULL WHERE token_hash = ? RETURNING id, epoch",
                new_hash,
                terms,
                node,
                token_hash,
            )
            if not taken:
                raise ResumeWindowExpired("the resume token has just been used")
            return await restore(sql, taken[0][1])

    async def ledger(self, id: str, now: float) -> Sequence[Row]:
        """Empty once the session can no longer be resumed."""
        return await self._database.rows(
            "SELECT number, data FROM arcp_ledger JOIN arcp_sessions ON id = session_id "
            "WHERE id = ? AND (expires_at IS NULL OR expires_at > ?) ORDER BY number",
            id,
            now,
        )

    async def fenced(self, sql: Sql, sessions: list[tuple[str, int]]) -> set[str]:
        """Those that are no longer at the given epoch. The rest stay so until `sql` ends."""
        if not sessions:
            return set()
        found = await sql.rows(
            "SELECT id, epoch FROM arcp_sessions WHERE id {in} ORDER BY id {for_share}",
            [id for id, _ in sessions],
        )
        epochs = {row[0]: row[1] for row in found}
        # A session at epoch 0 may be opened by this very commit.
        return {id for id, epoch in sessions if epochs.get(id, 0) != epoch}
