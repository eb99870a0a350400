"""A runtime with several principals, each with a session of its own."""

import pytest

import arcp
from arcp import Policy
from tests.durable.deployment import Deployment
from tests.support.raw import Raw

POLICIES = {
    "watcher": Policy(watch="*"),
    "inspector": Policy(inspect="ali*"),
    "answerer": Policy(answer="alice"),
    "canceller": Policy(cancel="*"),
    "operator": Policy(watch="*", inspect="*", answer="*", cancel="*"),
    "elsewhere": Policy(watch="bob", inspect="bob", answer="bob", cancel="bob"),
}


class Company(Deployment):
    """A caller's token is its name, and `session` is alice's."""

    def __init__(self, store, stack):
        super().__init__(store, stack)
        self.policies = dict(POLICIES)

    async def start(self, *agents, settings=None, **options):
        ours = {
            "auth": lambda token: arcp.Principal(token),
            "policy": lambda who: self.policies.get(who.name, Policy()),
        }
        await super().start(*agents, settings=ours | (settings or {}), **options)

    async def connect(self, name="alice", **options):
        opening = arcp.connect(self._proxy.url, token=name, **options)
        return await self._stack.enter_async_context(opening)

    async def raw(self, name=None):
        """A client of the specification alone. Without a name, it has yet to say hello."""
        raw = await Raw.open(self._proxy.url)
        self._stack.push_async_callback(raw.close)
        if name is not None:
            await raw.hello(name)
        return raw

    async def handle(self, name, job, **options):
        return await (await self.connect(name, **options)).subscribe(job.id)


@pytest.fixture
def company(store, stack):
    return Company(store, stack)


@pytest.fixture
def small_company(sqlite_store, stack):
    return Company(sqlite_store, stack)


async def ids(session, **filters):
    return [info.id async for info in session.jobs(**filters)]
