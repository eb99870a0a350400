"""SQLite's driver rewrites a statement that has many rows, which must store the same values."""

import pytest

from arcp.store import sqlite
from arcp.store.database import StoreError

INSERT = "INSERT INTO pairs VALUES (?, ?)"
COLUMNS = {
    "all null": lambda number: None,
    "all bytes": lambda number: b"\0" * number,
    "null first": lambda number: b"x" if number else None,
    "null later": lambda number: None if number else b"x",
    "bytes and numbers": lambda number: number or b"x",
}


@pytest.fixture
async def database():
    opened = await sqlite.open_memory()
    await opened.rows("CREATE TABLE pairs (id INTEGER NOT NULL UNIQUE, value)")
    yield opened
    await opened.close()


@pytest.mark.parametrize("count", [15, 16, 37])
@pytest.mark.parametrize("value", COLUMNS.values(), ids=COLUMNS)
async def test_values_are_stored_as_given(database, value, count):
    rows = [(number, value(number)) for number in range(count)]
    await database.many(INSERT, rows)
    assert await database.rows("SELECT * FROM pairs ORDER BY id") == rows
    await database.rows("UPDATE pairs SET value = 'old'")
    await database.many("UPDATE pairs SET value = ? WHERE id = ?", [row[::-1] for row in rows])
    assert await database.rows("SELECT * FROM pairs ORDER BY id") == rows


async def test_a_refused_row_undoes_its_transaction(database):
    rows = [(number % 20, b"x") for number in range(32)]
    with pytest.raises(StoreError, match="UNIQUE"):
        async with database.transaction() as sql:
            await sql.many(INSERT, rows)
    assert await database.rows("SELECT * FROM pairs") == []
    await database.many(INSERT + " ON CONFLICT DO NOTHING", rows)
    assert await database.rows("SELECT count(*) FROM pairs") == [(20,)]
