"""Stored sessions: their terms, and the ledger of what each follows and has numbered."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import msgspec

from arcp.errors import ResumeWindowExpired
from arcp.store.charges import ROW, SESSION_ROW, charge, size_of_ledger
from arcp.store.database import Database, Row, Sql
from arcp.store.nodes import require_member
from arcp.store.rows import SessionRow

T = TypeVar("T")

_SHORT_LEDGER = 512 * 1024  # Restoring this many bytes takes about ten milliseconds.


class _Owner(msgspec.Struct):
    """The part of a session's terms that says whom to charge."""

    principal: str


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
            principal = msgspec.json.decode(terms, type=_Owner).principal
            found = await sql.rows(
                "SELECT id, epoch + 1, principal, length(terms) FROM arcp_sessions "
                "WHERE token_hash = ? {for_update}",
                token_hash,
            )
            if not found:
                raise ResumeWindowExpired("the resume token has just been used")
            id, epoch, charged_to, old_size = found[0]
            await sql.rows(
                "UPDATE arcp_sessions SET token_hash = ?, terms = ?, principal = ?, node = ?, "
                "epoch = ?, expires_at = NULL WHERE id = ?",
                new_hash,
                terms,
                principal,
                node,
                epoch,
                id,
            )
            restored = await restore(sql, epoch)
            if charged_to is None:  # Version 1 stored it, and charged nothing.
                size = SESSION_ROW + len(terms) + await size_of_ledger(sql, id)
            else:
                size = len(terms) - old_size
            if size:
                await charge(sql, {principal: size}, shard=0)
            return restored

    async def attached_epoch(self, id: str) -> int | None:
        """`None` unless the store takes it to be on a node."""
        found = await self._database.rows(
            "SELECT epoch FROM arcp_sessions WHERE id = ? AND node IS NOT NULL", id
        )
        return found[0][0] if found else None

    async def short_ledger(self, id: str, now: float) -> Sequence[Row] | None:
        """`None` if it is long. It is empty once the session can no longer be resumed."""
        rest = (
            "FROM arcp_ledger JOIN arcp_sessions ON id = session_id "
            "WHERE id = ? AND (expires_at IS NULL OR expires_at > ?) ORDER BY number"
        )
        most = _SHORT_LEDGER // ROW + 1
        sizes = await self._database.rows(f"SELECT length(data) {rest} LIMIT ?", id, now, most)
        if sum(ROW + size for (size,) in sizes) > _SHORT_LEDGER:
            return None
        return await self._database.rows(f"SELECT number, data {rest}", id, now) if sizes else []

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
