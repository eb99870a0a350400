"""What the tests of inputs, reruns and deletes share."""

import pytest

from tests.sharing import accounts
from tests.support.waiting import soon, until
from tests.teams.company import Company

TABLES_OF_JOBS = ("log", "memos", "calls", "signals", "labels", "approvers", "pins", "heirs")
TABLES_OF_WORK = ("erasures", "staged", "debris")
MIB = 1024 * 1024


@pytest.fixture
def lasting_company(durable_store, stack):
    return Company(durable_store, stack)


async def echo(input):
    return input


async def ended(job):
    await soon(job._wait_for_end())
    return job


async def count(company, table, where="true"):
    return await accounts.count(company.node.store.database, table, where)


async def settled(company):
    """Wait until nothing is left to sweep, and check that the charges are those of the rows."""

    async def is_clean():
        await company.node.sweep()
        return not any([await count(company, table) for table in TABLES_OF_WORK])

    await until(is_clean)
    assert await accounts.uncharged(company.node.store.database) == 0


async def rows_of_jobs(company):
    tables = ("jobs", "tabs", "artifacts", "pieces", *TABLES_OF_JOBS)
    return {table: found for table in tables if (found := await count(company, table))}
