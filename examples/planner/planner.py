"""A planner that shares out its lease and its budget among three children.

    python examples/planner/planner.py [DIRECTORY]

Each child counts the words of some files with a paid tool on an MCP server. One is sent to files
outside its lease, one has too little money, and the planner reports what became of each.
"""

import asyncio
import sys
from dataclasses import dataclass
from pathlib import Path

import arcp

HERE = Path(__file__).resolve().parent
PRICE = "0.10"  # of one call of the tool
# The files are left out, since only the caller knows where they are.
NEEDS = {"tool.call": ["text.*"], "agent.delegate": ["counter"], "cost.budget": ["USD:1.00"]}

runtime = arcp.Runtime()
runtime.mcp([sys.executable, HERE / "wordcount.py"], prefix="text.")


@dataclass
class Assignment:
    name: str
    files: str  # what the child is told to read
    granted: str  # what it may read
    budget: str


@runtime.agent
async def counter(files: str, ctx: arcp.Context) -> int:
    """Count the words in the files that match a pattern."""
    words = 0
    for path in await ctx.fs.glob(files):
        words += await ctx.call_tool("text.count_words", {"text": await ctx.fs.read_text(path)})
        await ctx.spend(PRICE)
    return words


@runtime.agent(needs=NEEDS)
async def planner(plan: list[Assignment], ctx: arcp.Context) -> dict[str, str]:
    """Give each assignment to a child, and report how it went."""

    async def carry_out(part: Assignment) -> tuple[str, str]:
        lease = {"fs.read": [part.granted], "tool.call": ["text.count_words"]}
        try:
            child = await ctx.delegate("counter", part.files, lease=lease, budget=part.budget)
            return part.name, f"{await child} words"
        except arcp.ARCPError as error:
            return part.name, f"{error.code}: {error.message}"

    return dict(await asyncio.gather(*map(carry_out, plan)))


async def main(root: Path) -> None:
    plan = [
        Assignment("guides", f"{root}/guides/*", granted=f"{root}/guides/**", budget="USD:0.50"),
        Assignment("private", f"{root}/private/*", granted=f"{root}/guides/**", budget="USD:0.25"),
        Assignment("notes", f"{root}/notes/*", granted=f"{root}/notes/**", budget="USD:0.20"),
    ]
    async with runtime.connect() as session:
        job = await session.submit("planner", plan, lease=NEEDS | {"fs.read": [f"{root}/**"]})
        for name, outcome in (await job.result()).items():
            print(f"{name:8} {outcome}")
        print(f"left     USD {(await job.info()).budget['USD']}")


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]).resolve() if len(sys.argv) > 1 else HERE / "library"))
