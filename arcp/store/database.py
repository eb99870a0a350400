"""What a driver provides.

Statements are written once, with `?` for parameters and a few words that differ by engine:
`{in}` tests against a list parameter, and `{each}` makes a table of one, with the column `value`.
`{for_update}`, `{skip_locked}`, `{for_share}` and `{for_key_share}` lock selected rows.

SQLite has `RETURNING` only from 3.35, so a write whose rows matter first selects and locks them.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from arcp.errors import InternalError

Row = Sequence[Any]


class StoreError(InternalError):
    """The store cannot be opened, read or written."""


class InDoubt(StoreError):
    """A commit got no answer, so it may have landed."""


class Unstorable(StoreError):
    """The store works, but can never take one of a statement's values."""

    retryable = False


class Sql(Protocol):
    """Every method raises `StoreError`, never a driver's own exception."""

    async def rows(self, statement: str, /, *parameters: Any) -> Sequence[Row]: ...

    async def many(self, statement: str, parameters: Sequence[Row], /) -> None: ...


class Database(Sql, Protocol):
    """Outside a transaction, `rows` sees only what is committed. On SQLite it cannot write."""

    durable: bool  # it outlives the process
    shared: bool  # other nodes use it at the same time

    @property
    def largest_value(self) -> int: ...

    @property
    def capacity(self) -> int:
        """It could take this many bytes if all that it holds had expired."""

    def transaction(self) -> AbstractAsyncContextManager[Sql]: ...

    async def close(self) -> None: ...


class SharedDatabase(Database, Protocol):
    name: str  # marks this node's transactions, for `evict`
    url: str  # with its password
    listening: bool  # hints are coming through

    @property
    def reserved(self) -> Database:
        """Connections that ordinary work cannot use up."""

    def reset(self) -> None:
        """Drop every connection, so that nothing waits on a database that does not answer."""

    async def time(self) -> float: ...

    def listen(self, on_hint: Callable[[str], None]) -> None:
        """Pass on other nodes' hints. They can be lost, so polling must stand behind them."""

    def hint(self, text: str) -> None: ...

    async def send_hints(self) -> None:
        """Now; they also go by themselves."""

    async def evict(self, name: str) -> None:
        """End the transactions of a dead node, which would hold their locks while it is paused.

        For this node's own name, end those that a `reset` left behind.
        """
