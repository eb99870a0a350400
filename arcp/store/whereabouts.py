"""The files through which a process on this machine could get at a store."""

import os

from arcp.store import postgres_url

JOURNAL = "-journal"  # SQLite would roll a store back to whatever someone has put there.

_BESIDE = ("", "-wal", "-shm", "-lock", "-reserve", JOURNAL)
_USUAL_SOCKETS = ("/run/postgresql", "/var/run/postgresql", "/var/pgsql_socket", "/tmp")


def files_of(url: str | None) -> tuple[str, ...]:
    """For the URL of a store that has opened. SQLite's own comes first. Some may not exist."""
    if url is None or url in ("memory", "sqlite:///:memory:"):
        return ()
    if url.startswith("sqlite:///"):
        path = os.path.realpath(os.path.expanduser(url.removeprefix("sqlite:///")))
        return tuple(path + suffix for suffix in _BESIDE)
    given = postgres_url.read(url).parameters
    hosts = (given.get("host") or os.environ.get("PGHOST", "")).split(",")
    ports = (given.get("port") or os.environ.get("PGPORT", "")).split(",")
    directories = [*_USUAL_SOCKETS, *(host for host in hosts if host.startswith("/"))]
    sockets = [f"{where}/.s.PGSQL.{port or 5432}" for where in directories for port in ports]
    passwords = given.get("passfile") or os.environ.get("PGPASSFILE") or "~/.pgpass"
    return tuple(map(os.path.realpath, [*sockets, os.path.expanduser(passwords)]))
