"""A private PostgreSQL on loopback, and a pooler for it. Tests use the `postgres_store` fixture."""

import itertools
import secrets
import signal
from pathlib import Path

from tests.support.daemon import Daemon, find

_THROWAWAY = {
    "fsync": "off",
    "full_page_writes": "off",
    "autovacuum": "off",
    "shared_buffers": "32MB",
}
_SCHEMAS_AT_ONCE = 32  # Starting psql takes longer than making them all.


class Postgres(Daemon):
    """`with Postgres() as server`. Only a `synced` one would outlast a crash of the machine."""

    stop_signal = signal.SIGQUIT  # as in a crash: with no checkpoint, so a `start` has to recover

    def __init__(self, port=None, *, synced=False, **settings):
        super().__init__(port)
        self.password = secrets.token_hex(12)
        self._settings = ({} if synced else _THROWAWAY) | settings
        self._tools = Path(find("initdb")).resolve().parent
        self._numbers = itertools.count(1)

    @property
    def url(self):
        return f"postgresql://arcp:{self.password}@127.0.0.1:{self.port}/postgres"

    def prepare(self):
        (self.directory / "password").write_text(self.password)
        (self.directory / "password").chmod(0o644)  # the directory is private
        # md5, since SCRAM takes longer than most tests' statements together.
        self.run(
            *(self._tools / "initdb", "data", "--username=arcp", "--pwfile=password"),
            *("--auth=md5", "--encoding=UTF8", "--no-locale", "--no-sync"),
        )

    def command(self):
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 200,
        }
        flags = (f"--{name}={value}" for name, value in (settings | self._settings).items())
        return [self._tools / "postgres", "-D", "data", *flags]

    def ready(self):
        try:
            lines = (self.directory / "data/postmaster.pid").read_text().splitlines()
        except FileNotFoundError:
            return False
        return lines[:1] == [str(self.pid)] and lines[-1].strip() == "ready"

    def sql(self, statement, url=None):
        """What psql prints for it: a line for each row, with `|` between the columns."""
        options = ("--no-psqlrc", "--no-align", "--tuples-only", "--quiet")
        return self.run(self._tools / "psql", *options, "-c", statement, url or self.url)

    def new_store(self):
        """The URL of an empty schema, which is far cheaper than a database."""
        number = next(self._numbers)
        if number % _SCHEMAS_AT_ONCE == 1:
            batch = range(number, number + _SCHEMAS_AT_ONCE)
            self.sql(";".join(f"CREATE SCHEMA store_{one}" for one in batch))
        return f"{self.url}?options=-csearch_path%3Dstore_{number}"


class Pooler(Daemon):
    """PgBouncer in transaction mode, with a new database behind its `url`."""

    def __init__(self, server, connections=3):
        super().__init__()
        self._server = server
        self._connections = connections
        self._database = f"pooled_{secrets.token_hex(4)}"

    @property
    def url(self):
        return f"postgresql://arcp:{self._server.password}@127.0.0.1:{self.port}/{self._database}"

    def prepare(self):
        self._server.sql(f"CREATE DATABASE {self._database}")

    def command(self):
        files = {
            "users": f'"arcp" "{self._server.password}"\n',
            "pgbouncer.ini": f"""
[databases]
{self._database} = host=127.0.0.1 port={self._server.port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {self.port}
unix_socket_dir =
auth_type = md5
auth_file = users
pool_mode = transaction
default_pool_size = {self._connections}
server_round_robin = 1
""",
        }
        for name, text in files.items():
            (self.directory / name).write_text(text)
            (self.directory / name).chmod(0o644)
        return [find("pgbouncer"), "pgbouncer.ini"]

    def ready(self):
        return "process up" in self.log
