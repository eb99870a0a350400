// A browser takes in only thousands of frames a second, so a long log is shown from near its end
// while the whole of it is read behind.

import { Feed } from "./feed.js";

const RECENT = 300; // records

/** Call `onChange` with the feed to show, and the kind of event that it has just got. */
export function followLog(client, job, signal, onChange) {
  const stopRecent = new AbortController();
  let recent;
  const whole = new Feed((kind) => {
    const caughtUp = recent && (whole.position >= recent.position || whole.failure);
    if (caughtUp || (recent?.events.length === 0 && whole.stream)) {
      recent = null;
      stopRecent.abort();
    }
    if (!recent) onChange(whole, kind);
  });
  if (job.log_length > 2 * RECENT) {
    recent = new Feed((kind) => recent && onChange(recent, kind), job.log_length - RECENT);
    recent.follow(client, job.job_id, AbortSignal.any([signal, stopRecent.signal]));
  }
  whole.follow(client, job.job_id, signal);
}
