"""The runtime that writes a kept store and that opens it again.

Kept stores hold unfinished jobs of these agents. Add agents freely, but leave these as they are.
"""

import asyncio

import arcp

TOKENS = {"alice-token": "alice", "bob-token": "bob"}
LARGE = bytes(range(256)) * 2500  # It fills several rows of a log or of an artifact.
TTL = 3600
NAP = 1800


class Keys:
    """Provisions a key for each job that may use a model."""

    def __init__(self, *, can_revoke):
        self._can_revoke = can_revoke
        self.issued = {}  # The id of each job's latest key.
        self.revoked = set()

    async def issue(self, request):
        if "model.use" not in request.lease:
            return None
        self.issued[request.job_id] = request.id
        return arcp.Credential(
            id=request.id,
            scheme="bearer",
            value=f"secret-of-{request.job_id}",
            endpoint="https://models.example",
        )

    async def revoke(self, id):
        if not self._can_revoke:
            raise ConnectionError
        self.revoked.add(id)


def make_runtime(store, clock, keys, *, writing=False, **settings):
    """While it is `writing`, the agents that pause stay unfinished."""
    runtime = arcp.Runtime(
        store=store,
        clock=clock,
        credentials=keys,
        secret_key="the key of the kept stores",
        tokens=TOKENS,
        ttl=TTL,
        resume_window=2 * TTL,
        **settings,
    )

    async def pause(ctx):
        await ctx.status("paused")
        if writing:
            await asyncio.Event().wait()

    @runtime.tool
    def add(a: int, b: int) -> int:
        return a + b

    @runtime.agent
    async def echo(input):
        return input

    @runtime.agent
    async def count(n, ctx):
        for number in range(n):
            await ctx.log(str(number))
        return n

    @runtime.agent(version="2.1")
    async def report(input, ctx):
        await ctx.log("naïve ✓\nsecond line", level="warn")
        await ctx.thought("thinking")
        await ctx.status("working", "on it")
        await ctx.progress(1, 2, units="pages", message="half")
        await ctx.metric("pages", 2.5, "count")
        await ctx.spend("0.25")
        total = await ctx.call_tool("add", {"a": 1, "b": 2})
        await ctx.put_artifact("made by a job", ttl=2 * TTL)
        child = await ctx.delegate("echo", input, budget="USD:0.10")
        return [total, await child, await ctx.ask("Name?")]

    @runtime.agent
    async def fail(input, ctx):
        await ctx.log("failing")
        raise arcp.PermissionDenied("not today", details={"day": 7})

    @runtime.agent
    async def stream(kind):
        if kind == "bytes":
            yield LARGE
        else:
            yield "naïve "
            yield "✓\n"

    @runtime.agent(retries=2)
    async def interview(input, ctx):
        step = await ctx.step("attempt", lambda: ctx.attempt)
        answers = [await ctx.ask("Name?"), await ctx.ask("Age?", int)]
        return {"input": input, "step": step, "answers": answers, "attempt": ctx.attempt}

    async def work(input, ctx):
        step = await ctx.step("attempt", lambda: ctx.attempt)
        if ctx.attempt == 1:
            await ctx.spend("0.25")
        await pause(ctx)
        return {"input": input, "step": step, "attempt": ctx.attempt}

    runtime.agent(retries=2)(work)
    runtime.agent(name="fragile", retries=1, concurrency=1, rate="9/h")(work)

    @runtime.agent(retries=2)
    async def parent(input, ctx):
        done = await ctx.delegate("echo", "first", budget="USD:0.10")
        await done
        busy = await ctx.delegate("work", "second", budget="USD:1.00")
        await pause(ctx)
        return {done.id: await done, busy.id: await busy}

    @runtime.agent
    async def read(artifact: arcp.ArtifactRef, ctx):
        return (await ctx.fetch_artifact(artifact)).decode()

    @runtime.agent
    async def reveal(input, ctx):
        # The runtime would redact the key itself.
        return ctx.credentials[0].value[::-1]

    @runtime.agent(durable=True)
    async def patient(waits_for, ctx):
        async def refuse():
            raise LookupError(f"refused while writing: {writing}")

        await ctx.say("naïve ")
        done = [await ctx.changed("kept"), await ctx.step("begin", lambda: writing)]
        done += await asyncio.gather(*(ctx.step("each", lambda: writing, key=n) for n in range(2)))
        try:
            await ctx.step("refuse", refuse)
        except LookupError as error:
            done.append(str(error))
        done.append(await ctx.receive())
        await ctx.say("✓ ")
        if waits_for == "answer":
            done += [await ctx.ask("Name?"), await ctx.receive()]
        elif waits_for == "message":
            done.append(await ctx.receive())
        elif waits_for == "timer":
            await ctx.sleep(NAP)
        else:
            done.append(await (await ctx.delegate("listener")))
        await ctx.say("bye")
        return done

    @runtime.agent(durable=True)
    async def listener(input, ctx):
        yield "heard: "
        yield await ctx.receive()

    @runtime.agent(durable=True)
    async def refund(order, ctx):
        async def prepare() -> arcp.ArtifactRef:
            await ctx.spend("0.10")
            return await ctx.put_artifact(f"prepared while writing: {writing}")

        receipt = await ctx.step("prepare", prepare)
        is_approved = await ctx.ask("Refund?", bool, approvers=["carol"])
        return [order, is_approved, (await ctx.fetch_artifact(receipt)).decode()]

    return runtime


def add_team(runtime, on_question):
    """Stores have had schedules and hooks since version 2."""
    runtime.schedule("daily", "echo", "tick", cron="@daily", principal="dora", ttl=2 * TTL)
    runtime.on("question", name="tell")(on_question)
    return runtime
