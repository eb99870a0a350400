"""Taking a store back to an earlier moment."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import asyncpg


class SqliteBackup:
    def __init__(self, url):
        self._file = Path(url.removeprefix("sqlite:///"))
        self._copy = self._file.with_name("backup.db")

    async def take(self):
        with closing(sqlite3.connect(self._file)) as connection:
            connection.execute("VACUUM INTO ?", [str(self._copy)])

    async def restore(self):
        for file in self._file.parent.glob(f"{self._file.name}*"):
            file.unlink()
        shutil.copy(self._copy, self._file)


class PostgresBackup:
    """It is restored in one transaction, so a node that stays up sees it as it would a replica."""

    def __init__(self, url):
        self._url = url

    async def take(self):
        await self._for_each_table("CREATE TABLE backup_{0} AS TABLE {0}")

    async def restore(self):
        await self._for_each_table("DELETE FROM {0}; INSERT INTO {0} TABLE backup_{0}")

    async def _for_each_table(self, statement):
        connection = await asyncpg.connect(self._url, command_timeout=20)
        try:
            tables = await connection.fetch(
                "SELECT tablename FROM pg_tables "
                "WHERE schemaname = current_schema() AND tablename LIKE 'arcp%'"
            )
            async with connection.transaction():
                await connection.execute("LOCK TABLE arcp_nodes, arcp_commits, arcp_jobs")
                for (table,) in tables:
                    await connection.execute(statement.format(table))
        finally:
            await connection.close()
