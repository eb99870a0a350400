// A long log is shown from its end, with the newest text wherever that is, while the whole of it is
// read behind.

import { Feed, TEXT } from "./feed.js";

const LONG = 2000; // records
const RECENT = 300;
const RECENT_TEXT = 1000;

async function newestText(client, job, before) {
  const kinds = [TEXT, "status.rewind"];
  while (before > 1) {
    const { events, after } = await client.readLog(job.job_id, {
      before,
      kinds,
      limit: RECENT_TEXT,
    });
    if (events.length) return events;
    before = after + 1;
  }
  return [];
}

async function readEnd(client, job) {
  const stretch = { before: job.log_length + 1, limit: RECENT, chunks: false };
  const page = await client.readLog(job.job_id, stretch);
  const earlier = job.said ? await newestText(client, job, page.after + 1) : [];
  return { ...page, events: [...earlier, ...page.events] };
}

export class History {
  /** The feed to show. */
  feed = new Feed();

  #client;
  #signal;
  #onChange;
  #log;

  /** `onChange` gets the event, if a live one came. */
  constructor(client, signal, onChange) {
    [this.#client, this.#signal, this.#onChange] = [client, signal, onChange];
  }

  /** Call it with each listing of the job. */
  async refresh(job) {
    if (this.#log) this.#log.keepUpWith(job);
    else this.#read(job, job.log_length > LONG && (await readEnd(this.#client, job)));
  }

  #read(job, end) {
    const signal = this.#signal;
    const log = (this.#log = this.#client.follow(job, signal));
    const stopRecent = new AbortController();
    const recent =
      end && new Feed((event) => this.feed === recent && this.#onChange(event), { partial: true });
    const whole = new Feed((event) => {
      if (this.feed === recent && (whole.position >= recent.position || whole.failure)) {
        stopRecent.abort();
        this.feed = whole;
      }
      if (this.feed === whole) this.#onChange(event);
    });
    this.feed = recent || whole;
    if (recent) {
      recent.takePage(end);
      recent.follow(log, AbortSignal.any([signal, stopRecent.signal]));
    }
    whole.follow(log, signal);
    this.#onChange();
  }
}
