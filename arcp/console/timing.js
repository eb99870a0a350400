/** Resolves after `ms`, or as soon as `signal` aborts. */
export function sleep(ms, signal) {
  return new Promise((resolve) => {
    if (signal.aborted) return resolve();
    const timer = setTimeout(done, ms);
    signal.addEventListener("abort", done);
    function done() {
      clearTimeout(timer);
      signal.removeEventListener("abort", done);
      resolve();
    }
  });
}

export function backOff(failures, signal) {
  return sleep(Math.min(4000, 200 * 2 ** failures) * (0.5 + Math.random() / 2), signal);
}

/** Run `work` now and `ms` after each run, until `signal` aborts. Returns a way to hurry it. */
export function poll(ms, signal, work) {
  let hurried;
  const hurry = () => hurried.abort();
  document.addEventListener("visibilitychange", hurry, { signal });
  (async () => {
    while (!signal.aborted) {
      hurried = new AbortController();
      await work();
      await sleep(document.hidden ? 10 * ms : ms, hurried.signal);
    }
  })();
  return hurry;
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
