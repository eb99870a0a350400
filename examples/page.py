"""The agent behind page.html, which is on another origin and calls it through client.js.

arcp serve examples/page.py --origin http://127.0.0.1:8000 &
python -m http.server 8000 --bind 127.0.0.1 --directory examples

Then open http://127.0.0.1:8000/page.html.
"""

import arcp

runtime = arcp.Runtime()


@runtime.agent
async def toast(name: str, ctx: arcp.Context) -> arcp.ArtifactRef:
    """Write a toast, and return it as a file."""
    opening = f"Raise your glasses to {name}. "
    await ctx.say(opening)
    closing = "I will be brief." if await ctx.ask("Keep it short?", bool) else "It all began..."
    await ctx.say(closing)
    return await ctx.put_artifact(opening + closing, name="toast.txt")
