// When views ask the runtime again, and when they paint.

import { sleep } from "../protocol/module.js";

/**
 * Run `work` now, `ms` after each run, and when the link changes, until `signal` aborts.
 * Returns a way to hurry it.
 */
export function poll(client, ms, signal, work) {
  let hurried = new AbortController();
  const hurry = () => hurried.abort();
  document.addEventListener("visibilitychange", hurry, { signal });
  client.addEventListener("link", hurry, { signal });
  queueMicrotask(async () => {
    while (!signal.aborted) {
      hurried = new AbortController();
      const began = performance.now();
      await work();
      // Slow work is done less often, so that an open tab stays a small load.
      const pause = Math.min(10 * ms, Math.max(ms, 3 * (performance.now() - began)));
      await sleep(document.hidden ? 10 * ms : pause, hurried.signal);
    }
  });
  return hurry;
}

/** As `Promise.all`, but a failure waits for the rest, so that two runs of a poll never overlap. */
export async function allOf(promises) {
  await Promise.allSettled(promises);
  return Promise.all(promises);
}

/** A function that schedules one `paint` for the next frame, however often it is called. */
export function eachFrame(paint) {
  let scheduled = false;
  return () => {
    if (scheduled) return;
    scheduled = true;
    requestAnimationFrame(() => {
      scheduled = false;
      paint();
    });
  };
}
