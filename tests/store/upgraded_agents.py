"""Agents whose jobs release 0.1.0 has left unfinished. They run on that release and on this one.

Kept stores hold jobs of these, so leave them as they are.
"""

import asyncio

import arcp

APPROVE = "Approve?"


def make_runtime(store, clock, effects, *, writing=False, durable=False, **settings):
    """Each step that runs adds its label to `effects`, and its value says when it ran."""
    runtime = arcp.Runtime(store=store, clock=clock, **settings)
    agent = runtime.agent(durable=True) if durable else runtime.agent(retries=2)

    def effect(label):
        effects.append(label)
        return f"{label} {'before' if writing else 'after'}"

    @agent
    async def order(name, ctx):
        values = [await ctx.step("charge", effect, f"{name} {n}") for n in range(2)]
        values += await asyncio.gather(
            ctx.step("left", effect, f"{name} left"), ctx.step("right", effect, f"{name} right")
        )
        for n in range(2, 5):
            values.append(await ctx.ask(APPROVE))
            values.append(await ctx.step("charge", effect, f"{name} {n}"))
        return values

    @agent
    async def nested(name, ctx):
        async def pay(n):
            before = await ctx.step(f"check-{n}", effect, f"{name} {n}")
            return [before, await ctx.ask(APPROVE)]

        return [await ctx.step(f"pay-{n}", pay, n) for n in range(3)]

    @agent
    async def form(name, ctx):
        answers = await asyncio.gather(ctx.ask("Name?"), ctx.ask("Town?"), ctx.ask("Street?"))
        return [*answers, await ctx.ask(APPROVE)]

    @agent
    async def approval(name, ctx):
        return await ctx.ask(APPROVE)

    @agent
    async def parent(name, ctx):
        return [await (await ctx.delegate("approval", name)) for _ in range(3)]

    @agent
    async def busy(name, ctx):
        value = await ctx.step("begin", effect, name)
        await ctx.status("begun")
        if writing:
            await asyncio.Event().wait()
        return [value, await ctx.ask(APPROVE)]

    return runtime
