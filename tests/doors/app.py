"""The agent that each door's client drives: it streams, asks and returns a file."""

import os

import arcp

TOKENS = {"alice-token": "alice", "bob-token": "bob"}


async def report(topic: str, ctx: arcp.Context) -> arcp.ArtifactRef:
    """Write a report on a topic."""
    await ctx.progress(1, total=2, message="drafting")
    await ctx.say("Drafting ")
    await ctx.say(f"{topic}. ")
    title = await ctx.ask("Which title?", str)
    await ctx.progress(2, total=2, message="writing")
    await ctx.say(f"Calling it {title}.")
    text = f"# {title}\n\nAll about {topic}.\n"
    return await ctx.put_artifact(text, content_type="text/markdown", name="report.md")


runtime = arcp.Runtime(store=os.environ.get("DOORS_STORE"), tokens=TOKENS)
runtime.agent(durable=True)(report)
