"""`python -m tests.console.measure`: the console's times with many jobs and events."""

import asyncio
import json
import statistics
import tempfile

import arcp
from tests.console.chromium import Chromium, page_url
from tests.support.serving import serve_process

ROUNDS = 3

_ACTIONS = """
const $ = (selector) => document.querySelector(selector);
const type = (input, value) => {
  input.value = value;
  input.dispatchEvent(new Event("input", { bubbles: true }));
};
// The time until `selector` shows `text`, and the longest frame meanwhile.
async function timed(act, selector, text) {
  const start = performance.now();
  let [last, longest] = [start, 0];
  act();
  for (let shown = false; !shown; ) {
    shown = $(selector)?.textContent.includes(text);
    await new Promise(requestAnimationFrame);
    [longest, last] = [Math.max(longest, performance.now() - last), performance.now()];
  }
  return [last - start, longest];
}
"""


async def fill(session):
    """10,000 jobs, of which the oldest fails. Returns one more, with 100,000 events."""
    await session.submit("probe", {"steps": [{"namespace": "tool.call"}], "fatal": True})
    for _ in range(20):
        await asyncio.gather(*(session.invoke("echo") for _ in range(500)))
    job = await session.submit("ticker", {"n": 100_000})
    await job.result()
    return job


async def use(tab, job_id, count=None):
    """Do what a person would, waiting for each outcome, for `count` steps."""
    steps = {
        "first page": ("0", "footer", "1\N{EN DASH}100"),
        "next page": ("$('footer button:last-child').click()", "footer", "101\N{EN DASH}200"),
        "filter for the oldest job": ("location.hash = '/jobs?status=failed'", ".rows", "probe"),
        "newest events": (f"location.hash = '/jobs/{job_id}'", ".events", "tick 99999"),
        "the rest, behind them": ("0", ".timeline", "100,000 events"),
        "jump to the middle": ("$('.events').scrollTop = 26 * 50000", ".events", "tick 50000"),
        "search": ("type($('.timeline input'), 'TICK 7777')", ".timeline", "11 of 100,000"),
        "clear the search": ("type($('.timeline input'), '')", ".events", "tick 99999"),
    }
    await tab.evaluate(_ACTIONS)
    found, frames = {}, []
    for name, (act, *outcome) in list(steps.items())[:count]:
        took, longest = await tab.evaluate(f"timed(() => {act}, ...{json.dumps(outcome)})")
        found[f"{name} (ms)"] = took
        frames.append(longest)
    del found["first page (ms)"]  # it began before the clock did
    await tab.send("HeapProfiler.collectGarbage")
    return found | {
        "longest frame (ms)": max(frames),
        "script memory (MB)": (await tab.send("Runtime.getHeapUsage"))["usedSize"] / 1e6,
        "elements": await tab.evaluate("document.querySelectorAll('*').length"),
    }


async def main(chromium, directory):
    rounds, store = [], f"sqlite:///{directory}/jobs.db"
    async with serve_process("arcp.testing:runtime", "--store", store) as server:
        async with arcp.connect(server.url) as session:
            job = await fill(session)
        for _ in range(ROUNDS):
            async with chromium.tab(page_url(server.url)) as tab:
                rounds.append(await use(tab, job.id))
    for name in rounds[0]:
        values = [found[name] for found in rounds]
        print(f"{name:32} median {statistics.median(values):6.0f}   worst {max(values):6.0f}")


if __name__ == "__main__":
    with Chromium() as chromium, tempfile.TemporaryDirectory() as directory:
        asyncio.run(main(chromium, directory))
