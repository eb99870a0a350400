"""The stores that are kept of each store version: `python -m tests.store.kept` writes this one's.

Run it for the release that first has a migration. `version-N/` then holds a SQLite file and a
PostgreSQL dump, each with its writer's notes.
"""

import gzip
import json
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import asyncpg

from arcp.store import schema
from tests.support.daemon import find
from tests.support.postgres import Postgres

HOME = Path(__file__).parent
# These lines of a dump depend on the version of pg_dump, or name the schema or the server.
_NOT_PORTABLE = re.compile(r"$|--|\\|SET |SELECT pg_catalog\.set_config|CREATE SCHEMA ")


def write_sqlite(directory):
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "jobs.db")
        (directory / "sqlite.json").write_bytes(_fill(f"sqlite:///{path}"))
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("VACUUM")  # Closing then folds the write-ahead log into the file.
        (directory / "sqlite.db.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))


def write_postgres(directory, server):
    url = server.new_store()
    (directory / "postgres.json").write_bytes(_fill(url))
    # Heartbeats keep real time. The writer must look dead whatever the date is where tests run.
    server.sql("UPDATE arcp_nodes SET seen_at = 0", url)
    statements = dump(server, url, "--inserts").encode()
    (directory / "postgres.sql.gz").write_bytes(gzip.compress(statements, mtime=0))


def _fill(url):
    command = [sys.executable, "-m", "tests.store.kept_writer", url]
    return subprocess.check_output(command, cwd=HOME.parents[1], timeout=100)


def dump(server, url, *options):
    """Plain SQL, which loads into the current schema of any server."""
    name = server.sql("SELECT current_schema()", url)
    pg_dump = Path(find("initdb")).resolve().with_name("pg_dump")
    text = server.run(pg_dump, f"--schema={name}", "--no-owner", "--no-privileges", *options, url)
    lines = text.replace(f"{name}.", "").splitlines()
    return "".join(f"{line}\n" for line in lines if not _NOT_PORTABLE.match(line))


async def restore(directory, url):
    """Put the directory's store of that kind at `url`, and return its writer's notes."""
    if url.startswith("sqlite"):
        restore_sqlite(directory / "sqlite.db.gz", url)
        return json.loads((directory / "sqlite.json").read_bytes())
    await restore_postgres(directory / "postgres.sql.gz", url)
    return json.loads((directory / "postgres.json").read_bytes())


def restore_sqlite(file, url):
    Path(url.removeprefix("sqlite:///")).write_bytes(gzip.decompress(file.read_bytes()))


async def restore_postgres(file, url):
    connection = await asyncpg.connect(url, command_timeout=60)
    try:
        await connection.execute(gzip.decompress(file.read_bytes()).decode())
    finally:
        await connection.close()


def main():
    target = HOME / f"version-{len(schema.MIGRATIONS)}"
    if target.exists():
        sys.exit(f"{target} exists, and the stores of a released version are never replaced")
    with tempfile.TemporaryDirectory() as scratch, Postgres() as server:
        directory = Path(scratch, target.name)
        directory.mkdir()
        write_sqlite(directory)
        write_postgres(directory, server)
        shutil.move(directory, target)


if __name__ == "__main__":
    main()
