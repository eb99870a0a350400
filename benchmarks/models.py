"""What the model gateway adds to a call, and to a token of many streams. Prints two tables."""

import argparse
import asyncio
import itertools
import os
import resource
import statistics
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from openai import AsyncOpenAI

import arcp
from benchmarks.peers.provider import TOKENS
from benchmarks.peers.workloads import MIB, check
from benchmarks.processes import program

MODEL = "gpt-4o-mini"
LEASE = {"model.use": [MODEL], "cost.budget": ["USD:1000"]}
PROMPTS = {"100 B": 100, "100 KB": 100_000}
MOST_ADDED = {"Plain, memory": 3.0, "Durable, SQLite": 10.0}  # These are medians, in ms.
ROUNDS = 5
WARM_UP = 20
MEMORY_CAP = 2048 * MIB
PATIENCE = 300

Times = dict[str, list[float]]

serial = itertools.count()


def prompt(size: int) -> Any:
    """No two are the same, so none is replayed."""
    text = f"{next(serial)} " + "The quick brown fox jumps over a dog.\n" * (size // 38)
    return [{"role": "user", "content": text}]


@asynccontextmanager
async def both_ways(direct: str, ctx: arcp.Context) -> AsyncIterator[dict[str, AsyncOpenAI]]:
    async with (
        AsyncOpenAI(base_url=direct, api_key="none", max_retries=0) as straight,
        AsyncOpenAI(**ctx.models.openai, max_retries=0) as through,
    ):
        yield {"direct": straight, "gateway": through}


async def timed_call(client: AsyncOpenAI, size: int, stream: bool) -> float:
    messages, create = prompt(size), client.chat.completions.create
    began = time.perf_counter()
    if stream:
        chunks = await create(model=MODEL, messages=messages, stream=True)
        text = "".join([one.delta.content or "" async for chunk in chunks for one in chunk.choices])
    else:
        text = (await create(model=MODEL, messages=messages)).choices[0].message.content or ""
    took = time.perf_counter() - began
    check(text == "word " * TOKENS, "an answer is not whole")
    return took


async def calls(asked: dict[str, Any], ctx: arcp.Context) -> Times:
    times: Times = {"direct": [], "gateway": []}
    async with both_ways(asked["direct"], ctx) as clients:
        for _ in range(WARM_UP + asked["calls"]):
            for way, client in clients.items():
                times[way].append(await timed_call(client, asked["size"], asked["stream"]))
                await asyncio.sleep(0.002)  # What one call leaves to do must not slow the other.
    return {way: all_of_them[WARM_UP:] for way, all_of_them in times.items()}


async def token_delays(client: AsyncOpenAI, crowd: dict[str, int]) -> list[float]:
    metadata = {name: str(value) for name, value in crowd.items()}
    chunks = await client.chat.completions.create(
        model=MODEL, messages=prompt(100), stream=True, metadata=metadata
    )
    delays = [
        time.monotonic() - float(choice.delta.content)
        async for chunk in chunks
        for choice in chunk.choices
        if choice.delta.content
    ]
    check(len(delays) == crowd["tokens"], "a stream has lost tokens")
    return delays


async def streams(asked: dict[str, Any], ctx: arcp.Context) -> Times:
    times: Times = {"direct": [], "gateway": []}
    crowd = asked["crowd"]
    async with both_ways(asked["direct"], ctx) as clients:
        for way, client in [*clients.items()] * 2:
            running = [token_delays(client, crowd) for _ in range(crowd["crowd"])]
            times[way] += itertools.chain(*await asyncio.gather(*running))
    return times


async def measure(agent: Any, kind: str, direct: str, **asked: object) -> Times:
    with tempfile.TemporaryDirectory() as directory:
        durable = kind.startswith("Durable")
        runtime = arcp.Runtime(store=f"sqlite:///{directory}/jobs.db" if durable else "memory")
        runtime.models("gpt-*", api="openai", base_url=direct, api_key="sk-benchmark-0123456789")
        runtime.agent(durable=durable)(agent)
        async with asyncio.timeout(PATIENCE), runtime.connect() as session:
            job = await session.submit(agent.__name__, {"direct": direct, **asked}, lease=LEASE)
            times: Times = await job.result()
            return times


def figures(seconds: list[float]) -> tuple[float, float]:
    return 1000 * statistics.median(seconds), 1000 * statistics.quantiles(seconds, n=100)[-1]


def show(labels: list[str], times: Times) -> float:
    """Print a row, and return how much the median grew."""
    direct, gateway = figures(times["direct"]), figures(times["gateway"])
    added = gateway[0] - direct[0]
    cells = [f"{median:.2f} ({tail:.1f})" for median, tail in (direct, gateway)]
    print("|", " | ".join([*labels, *cells, f"**{added:.2f}**"]), "|", flush=True)
    return added


async def in_rounds(direct: str, count: int) -> dict[tuple[str, str, bool], Times]:
    """A machine's speed drifts, so each row has its calls from all parts of the run."""
    kinds = itertools.product(MOST_ADDED, PROMPTS, (False, True))
    rows: dict[tuple[str, str, bool], Times] = {row: {"direct": [], "gateway": []} for row in kinds}
    for _ in range(ROUNDS):
        for (kind, label, stream), times in rows.items():
            asked = {"calls": -(-count // ROUNDS), "size": PROMPTS[label], "stream": stream}
            for way, seconds in (await measure(calls, kind, direct, **asked)).items():
                times[way] += seconds
    return rows


async def report(direct: str, options: argparse.Namespace) -> bool:
    is_fast = True
    if "calls" in options.only:
        print("| Agent, store | Prompt | Answer | Direct, ms | Through it, ms | Added, ms |")
        print("|---|---|---|--:|--:|--:|")
        for (kind, label, stream), times in (await in_rounds(direct, options.calls)).items():
            added = show([kind, label, "Streamed" if stream else "Whole"], times)
            is_fast &= added <= MOST_ADDED[kind]
    if "streams" in options.only:
        print("\n| Agent, store | Streams | Direct, ms | Through it, ms | Added, ms |")
        print("|---|--:|--:|--:|--:|")
        crowd = {"crowd": options.streams, "tokens": options.tokens, "rate": options.rate}
        for kind in MOST_ADDED:
            show([kind, str(options.streams)], await measure(streams, kind, direct, crowd=crowd))
    return is_fast


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark models", description=__doc__)
    parts = ["calls", "streams"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--calls", type=int, default=300, help="calls each way, for each row")
    parser.add_argument("--streams", type=int, default=200, help="streams at once")
    parser.add_argument("--tokens", type=int, default=50, help="tokens in each of those")
    parser.add_argument("--rate", type=int, default=10, help="tokens a second in each of those")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 16_384), most_files))
    os.environ["no_proxy"] = "127.0.0.1"
    with program("provider.py") as provider:
        if not asyncio.run(report(provider.read(), options)):
            raise SystemExit(f"The gateway added more than it may, in ms: {MOST_ADDED}")


if __name__ == "__main__":
    main()
