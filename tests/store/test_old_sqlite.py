"""The store's SQL runs on the lowest SQLite that it supports, and a lower one is refused.

The tests' own SQLite takes newer SQL without a word, so the statements are read from the source.
"""

import ast
import re
import sqlite3
from functools import partial
from pathlib import Path

import pytest

import arcp
from arcp.store import sqlite
from arcp.testing import sample_runtime

# SQLite 3.24 has each of these. Look a new one up in its release notes before you add it.
KEYWORDS = """
ADD ALL ALTER ANALYZE AND AS BEGIN BIGINT BLOB BY CASE CAST COLUMN COMMIT CONFLICT CREATE CROSS
DEFAULT DELETE DESC DISTINCT DO DROP END EXCLUSIVE EXISTS FAIL FALSE FAST FROM FULL GROUP IMMEDIATE
IN INDEX INSERT INTEGER INTO IS JOIN KEY LEFT LIKE LIMIT MEMORY NOT NOTHING NULL OFF ON OR ORDER
PASSIVE PRAGMA PRIMARY REAL RECURSIVE ROLLBACK ROWID SELECT SET TABLE TEXT THEN TRUE UNION UNIQUE
UPDATE VACUUM VALUES WAL WHEN WHERE WITH WITHOUT
"""
FUNCTIONS = "coalesce count instr json_each length max min substr sum quick_check wal_checkpoint"
# These are newer, though their words are not.
NEWER = [
    r"->",
    r"\bsqlite_schema\b",
    r"\b(DROP|ALTER) COLUMN\b",
    r"\bDISTINCT FROM\b",
    r"\bFULL JOIN\b",
    r"\bVACUUM INTO\b",
    r"\bON CONFLICT DO UPDATE\b",
    r"\bON CONFLICT\b[^;]*\bON CONFLICT\b",
    r"\bUPDATE \w+\s+SET\b[^;]*\bFROM\b",
]
ONLY_ON_POSTGRESQL = {"stand_in.py", "count_commit", "beat", "Locks"}
LOOKS_LIKE_SQL = r"\b(SELECT|INSERT|UPDATE|DELETE|CREATE|PRAGMA|FROM|WHERE|AND|BY|IS|RETURNING)\b"
LOWEST_VARIABLE_LIMIT = 999


def texts(node):
    """The strings in the code, without its docstrings."""
    if getattr(node, "name", None) in ONLY_ON_POSTGRESQL:
        return
    if isinstance(node, ast.JoinedStr):
        yield "".join(part.value if isinstance(part, ast.Constant) else "?" for part in node.values)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            yield from texts(child)


def too_new(statement):
    statement = re.sub(r"--.*|'[^']*'", "", statement)
    found = set(re.findall(r"\b[A-Z]{2,}\b", statement)) - set(KEYWORDS.split())
    found |= set(re.findall(r"\b([a-z_]+)\(", statement)) - set(FUNCTIONS.split())
    outermost, nested = statement, 1
    while nested:
        outermost, nested = re.subn(r"\([^()]*\)", "_", outermost)
    return found | {form for form in NEWER if re.search(form, outermost)}


def test_no_statement_needs_a_newer_sqlite():
    statements = [
        text
        for file in Path(sqlite.__file__).parent.glob("*.py")
        if file.name not in ONLY_ON_POSTGRESQL and not file.name.startswith("postgres")
        for text in texts(ast.parse(file.read_text()))
        if re.search(LOOKS_LIKE_SQL, text)
    ]
    assert len(statements) > 150
    assert {text: found for text in statements if (found := too_new(text))} == {}


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM a RETURNING id",
        "SELECT iif(a, 1, 2) FROM a",
        "SELECT a ->> 'b' FROM a",
        "SELECT count(*) FILTER (WHERE a) FROM a",
        "UPDATE a SET b = (SELECT 1 FROM c) FROM d",
        "INSERT INTO a VALUES (1) ON CONFLICT DO UPDATE SET b = 1",
        "CREATE TABLE a (b TEXT) STRICT",
    ],
)
def test_the_check_notices(statement):
    assert too_new(statement)


def connect_as(monkeypatch, factory):
    monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=factory))


async def test_the_widest_insert_has_few_enough_variables(monkeypatch):
    class Limited(sqlite3.Connection):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            self.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, LOWEST_VARIABLE_LIMIT)

    connect_as(monkeypatch, Limited)
    async with sample_runtime().connect() as session:
        for number in range(100):
            await session.invoke("echo", number)
        assert len([job async for job in session.jobs()]) == 100


@pytest.mark.parametrize("in_memory", [True, False])
async def test_an_older_sqlite_is_refused_before_anything_is_written(
    monkeypatch, tmp_path, sqlite_store, in_memory
):
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.23.1")
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 23, 1))
    with pytest.raises(arcp.InternalError, match=r"SQLite 3\.23\.1 is too old.* 3\.24 ") as raised:
        await arcp.Runtime(store=None if in_memory else sqlite_store).connect()
    assert not raised.value.retryable and not list(tmp_path.iterdir())


async def test_a_sqlite_without_json_is_refused(monkeypatch):
    class WithoutJson(sqlite3.Connection):
        def execute(self, statement, *values):
            return super().execute(statement.replace("json_each", "absent"), *values)

    connect_as(monkeypatch, WithoutJson)
    with pytest.raises(arcp.InternalError, match="without JSON1"):
        await arcp.Runtime().connect()
