"""The console's times in Chromium, with 10,000 jobs and with logs of 100,000 events."""

import argparse
import asyncio
import json
import statistics
import tempfile
from collections import defaultdict
from contextlib import nullcontext

import arcp
from benchmarks.console_app import NEWEST, PROMPT
from benchmarks.waiting import cap_memory
from tests.cluster.processes import run_script
from tests.console.chromium import Chromium, page_url
from tests.support.postgres import Postgres
from tests.support.serving import serve_process
from tests.support.waiting import soon, until

SHAPES = ("logs", "tokens", "mixed", "result")
TARGET = 1000  # These are milliseconds.

# It runs before the page's own scripts, so its clock starts with the navigation.
_WATCHING = """
const $ = (selector) => document.querySelector(selector);
const has = (selector, text) => () => $(selector)?.textContent.includes(text);
const type = (input, value) => {
  input.value = value;
  input.dispatchEvent(new Event("input", { bubbles: true }));
};
// Whether the last text on the page ends so, and that end is not scrolled out of sight.
function showsNewest(text) {
  const end = [...document.querySelectorAll(".said > div, .result-text > div")].at(-1);
  if (!end?.textContent.endsWith(text)) return false;
  const { bottom } = end.getBoundingClientRect();
  const view = $(".transcript").getBoundingClientRect();
  return bottom > view.top && bottom <= view.bottom;
}
// The time until a frame is drawn with all of `conditions`, and the longest frame meanwhile.
async function timed(start, ...conditions) {
  let [last, longest] = [performance.now(), 0];
  for (let shown = false; !shown; ) {
    shown = conditions.every((condition) => condition());
    await new Promise(requestAnimationFrame);
    [longest, last] = [Math.max(longest, performance.now() - last), performance.now()];
  }
  return [last - start, longest];
}
"""
_OPENING = f"""
const asks = has(".question:has([value=yes])", {PROMPT!r});
window.opened = timed(0, asks, () => showsNewest({NEWEST!r}));
window.whole = opened.then(() => timed(0, () => !has(".transcript", "Loading earlier")()));
"""
_USING = {
    "The next page of the list": ("$('footer button:last-child').click()", "footer", "Page 2"),
    "A filter for the oldest job": ("$('.chip:nth-child(5)').click()", ".rows", "probe"),
    "A jump to the middle of the events": (
        "$('.events').scrollTop = 26 * 50000",
        ".events",
        "tick 5000",
    ),
    "A search of all events": ("type($('.stage input'), 'TICK 7777')", ".stage", "10 of 100,"),
}


async def fill(session):
    """10,000 jobs, of which the oldest fails. Returns the id of a long job of each shape."""
    await session.submit("probe", {"steps": [{"namespace": "tool.call"}], "fatal": True})
    for _ in range(20):
        await asyncio.gather(*(session.invoke("echo") for _ in range(500)))
    jobs = [await session.submit("lengthy", one, lease={"tool.call": "*"}) for one in SHAPES]
    for job in jobs:
        async for event in job.events():
            if isinstance(event, arcp.events.Status) and event.phase == "done":
                break
    return {shape: job.id for shape, job in zip(SHAPES, jobs, strict=True)}


async def open_job(tab):
    """Milliseconds from the navigation, with nothing cached."""
    await until(lambda: tab.evaluate("Boolean(window.whole)"))
    opened, _ = await tab.evaluate("opened")
    whole, longest = await tab.evaluate("whole")
    return {"question and newest text": opened, "whole log": whole, "longest frame": longest}


async def use(tab):
    """Do what a person would on the page of the `logs` job, waiting for each outcome."""
    found = {}
    await tab.evaluate("location.hash += '?tab=events'; timed(0, has('.events', 'tick 9999'))")
    for name, (act, *outcome) in _USING.items():
        timing = f"timed(performance.now(), has(...{json.dumps(outcome)}), () => $('.row'))"
        found[name], _ = await tab.evaluate(f"{act}; {timing}")
    await tab.send("HeapProfiler.collectGarbage")
    heap = await tab.send("Runtime.getHeapUsage")
    return found | {"Script memory afterwards, in MB": heap["usedSize"] / 1e6}


async def measure(chromium, store, rounds):
    figures = defaultdict(list)
    async with serve_process("benchmarks.console_app:runtime", "--store", store) as server:
        async with arcp.connect(server.url) as session:
            ids = await soon(fill(session), 600)
        for _ in range(rounds):
            for shape, id in ids.items():
                url = f"{page_url(server.url)}#/jobs/{id}"
                async with chromium.tab(url, _WATCHING + _OPENING) as tab:
                    for name, took in (await open_job(tab)).items():
                        figures[f"{shape}: {name}"].append(took)
                    for name, took in (await use(tab) if shape == "logs" else {}).items():
                        figures[name].append(took)
    return figures


async def main(arguments):
    slowest = 0
    for name in arguments.stores:
        with (
            Chromium() as chromium,
            tempfile.TemporaryDirectory() as directory,
            Postgres(synced=True) if name == "postgres" else nullcontext() as database,
        ):
            store = database.new_store() if database else f"sqlite:///{directory}/jobs.db"
            figures = await measure(chromium, store, arguments.rounds)
        print(f"\n{name}, in ms{'median':>38}{'worst':>8}")
        for row, values in figures.items():
            print(f"{row:44}{statistics.median(values):7.0f}{max(values):8.0f}")
        slowest = max(
            slowest, *(max(figures[f"{one}: question and newest text"]) for one in SHAPES)
        )
    if slowest > TARGET:
        raise SystemExit(f"a question and the newest text took {slowest:.0f} ms, over {TARGET}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("scripts/benchmark console", description=__doc__)
    stores = ["sqlite", "postgres"]
    parser.add_argument("--stores", nargs="+", choices=stores, default=stores)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    programs = ["chromium", *(["initdb"] if "postgres" in arguments.stores else [])]
    cap_memory()
    run_script(lambda: main(arguments), *programs)
