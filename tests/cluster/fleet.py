"""Nodes in this process, each with its own socket and its own connections to the database."""

import asyncio
import secrets

import arcp
from arcp.testing import sample_runtime
from tests.cluster.processes import DatabaseLink
from tests.support.waiting import until

# For tests that wait for a death. The nodes share an event loop, so a slow machine stalls them
# all, and none takes another for dead.
NODE_TIMEOUT = 1


class Fleet:
    def __init__(self, serve, stack, store):
        self.store = store
        self.node_timeout = 10
        self.members = []
        self._serve = serve
        self._stack = stack

    async def worker(self, *agents, retries=0, **settings):
        """A node with the sample agents and these."""
        runtime = sample_runtime(**self._settings(settings))
        for agent in agents:
            runtime.agent(retries=retries)(agent)
        return await self.add(runtime)

    async def gateway(self, **settings):
        return await self.add(self.runtime(**settings))

    def runtime(self, **settings):
        return arcp.Runtime(**self._settings(settings))

    def _settings(self, settings):
        return {"store": self.store, "node_timeout": self.node_timeout} | settings

    async def add(self, runtime):
        """Serve it, and wait for the other nodes to know its agents."""
        served = await self._serve(runtime)
        self.members.append(served)
        offered = served.node.own_agents
        for other in self.members:
            await until(lambda other=other: _knows(other.node, offered))
        return served

    async def link(self):
        return await self._stack.enter_async_context(DatabaseLink(self.store))

    async def crash(self, served):
        await served.node.crash()


def _knows(node, offered):
    return node is None or node.lost or offered <= node.known_agents


class Gate:
    """An agent, `held`, that says its attempt and waits for `open`."""

    def __init__(self):
        self.contexts = []
        self.cancelled = 0
        self.open = asyncio.Event()

        async def held(input, ctx):
            self.contexts.append(ctx)
            await ctx.log(f"attempt {ctx.attempt}")
            try:
                await self.open.wait()
            except asyncio.CancelledError:
                self.cancelled += 1
                raise
            await ctx.log(f"passed in {ctx.attempt}")
            return ctx.attempt

        self.agent = held


class Keys:
    """A provisioner that all nodes share, as they would an upstream."""

    def __init__(self):
        self.live = {}
        self.revoked = []
        self.settings = {"credentials": self, "secret_key": "the same on every node"}

    async def issue(self, request):
        value = self.live[request.id] = secrets.token_hex()
        endpoint = "https://models.example.invalid"
        return arcp.Credential(id=request.id, scheme="bearer", value=value, endpoint=endpoint)

    async def revoke(self, id):
        self.revoked.append(self.live.pop(id, None))


def messages(events):
    return [event.message for event in events if isinstance(event, arcp.events.Log)]
