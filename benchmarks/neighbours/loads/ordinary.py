"""Loads within every default, for the others to be compared with."""

import asyncio

from benchmarks.neighbours.load import Scene, load


@load(stores=("memory", "sqlite"))
async def many_echoes(scene: Scene) -> None:
    """20,000 small jobs, 500 at a time."""
    numbers = iter(range(20_000))
    async with scene.connect() as session:

        async def work() -> None:
            for number in numbers:
                assert await session.invoke("echo", number) == number

        await asyncio.gather(*(work() for _ in range(500)))
