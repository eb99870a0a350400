"""A server that is set up otherwise than the tests' own either works or says what it lacks."""

import asyncio
import secrets

import asyncpg
import pytest

import arcp
from arcp.store.store import open_store
from arcp.testing import sample_runtime
from tests.support.waiting import soon, until


@pytest.fixture
def role(postgres):
    """It is no superuser, and owns the schema of its name."""
    name = f"role_{secrets.token_hex(4)}"
    postgres.sql(
        f"CREATE ROLE {name} LOGIN PASSWORD '{postgres.password}'; "
        f"CREATE SCHEMA {name} AUTHORIZATION {name}"
    )
    return name


def url_of(postgres, role):
    return postgres.url.replace("//arcp", f"//{role}")


async def test_an_older_server_is_refused_before_anything_is_written(
    postgres, postgres_store, monkeypatch
):
    old = asyncpg.types.ServerVersion(10, 0, 6, "final", 0)
    monkeypatch.setattr(asyncpg.Connection, "get_server_version", lambda _: old)
    with pytest.raises(arcp.InternalError, match=r"PostgreSQL \d.* is too old.* 11 or") as raised:
        await open_store(postgres_store)
    assert not raised.value.retryable
    assert postgres.sql("SELECT to_regclass('arcp_meta')", postgres_store) == ""


async def test_a_read_only_server_is_refused_but_can_be_copied_from(postgres_store):
    await (await open_store(postgres_store)).close()
    url = postgres_store + "&default_transaction_read_only=on"
    with pytest.raises(arcp.InternalError, match="read-only: name the primary"):
        await open_store(url)
    await (await open_store(url, to_read=True)).close()


async def test_a_role_that_cannot_create_is_told_what_it_needs(postgres, role):
    postgres.sql(f"CREATE SCHEMA not_{role}; GRANT USAGE ON SCHEMA not_{role} TO {role}")
    with pytest.raises(arcp.InternalError, match=r"permission denied.*USAGE and CREATE"):
        await open_store(f"{url_of(postgres, role)}?schema=not_{role}")


async def test_a_node_keeps_within_few_connections(postgres, role, stack, caplog):
    postgres.sql(f"ALTER ROLE {role} CONNECTION LIMIT 7")
    store = await open_store(f"{url_of(postgres, role)}?schema={role}")
    stack.push_async_callback(store.close)
    reads = (store.database.rows("SELECT 1") for _ in range(16))
    assert len(await soon(asyncio.gather(*reads))) == 16
    assert "allows only 7 connections" in caplog.text


async def test_a_database_in_another_encoding_refuses_only_what_it_lacks(postgres, role, caplog):
    postgres.sql(f"CREATE DATABASE {role} ENCODING 'LATIN1' TEMPLATE template0")
    runtime = sample_runtime(store=postgres.url.removesuffix("postgres") + role)
    async with runtime.connect() as session:
        with pytest.raises(arcp.InvalidRequest, match="encoding lacks"):
            await soon(session.invoke("echo", 1, idempotency_key="日本"))
        assert await soon(session.invoke("echo", "日本", idempotency_key="é")) == "日本"
    assert "use a database in UTF8" in caplog.text


async def test_a_listen_address_that_fails_is_reported(postgres_store, tmp_path, caplog):
    async with sample_runtime(store=f"{postgres_store}&listen={tmp_path}").connect():
        await until(lambda: "cannot listen, so it polls" in caplog.text)


async def test_any_text_of_a_failed_revocation_is_kept(durable_store, stack):
    store = await open_store(durable_store)
    stack.push_async_callback(store.close)
    async with store.database.transaction() as sql:
        await sql.rows("INSERT INTO arcp_credentials VALUES ('key', 'job', NULL, 0, 0, NULL)")
    await store.credentials.failed("key", "a\0b\udc80", 1)
    assert [row[3] for row in await store.credentials.unrevoked()] == [r"a b\udc80"]
