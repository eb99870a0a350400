"""Agents that say things, for the tests of those who read them."""

import arcp


async def redrafting(input, ctx):
    """It says `before`, then each draft in a step that fails until the last."""
    drafts = list(input["drafts"])

    async def draft():
        await ctx.say(drafts.pop(0))
        if drafts:
            raise ConnectionError("the model hung up")

    await ctx.say(input["before"])
    await ctx.step("draft", draft, retry=arcp.Retry(len(drafts), delay=0.001))
    return "done"


REDRAFT = {"before": "Dear 🦊, ", "drafts": ["no 🌧", "yes."]}
