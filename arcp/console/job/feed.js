// One job's log from some position on: read in pages while it is behind, and then followed.

import { VENDOR } from "../protocol/session.js";
import { backOff } from "../protocol/timing.js";
import { Calls } from "./calls.js";
import { Conversation } from "./conversation.js";

export const TEXT = `${VENDOR}text`;

const HIDDEN = `${VENDOR}hidden`;
const MAX_EVENTS = 200_000;
const MAX_TEXT = 64_000_000; // characters in the events that are kept
const FAR_BEHIND = 2000; // A browser takes in pages of events far quicker than single frames.

/** About how many characters a value has, at far less cost than its JSON. */
function weigh(value) {
  if (typeof value === "string") return value.length;
  let size = 8;
  if (typeof value === "object") for (const key in value) size += key.length + weigh(value[key]);
  return size;
}

export class Feed {
  events = []; // all but the agent's text, which only the conversation has
  dropped = 0; // the oldest events, no longer kept
  position = 0;
  progress;
  artifacts = new Map();
  calls = new Calls();
  end;
  failure;

  #size = 0;
  #last; // the latest event, by whose time the runtime tells that the log is still the same
  #length = 0;
  #session;

  /** One that is `partial` lacks the log's start. `onChange` gets the event, if a live one came. */
  constructor(onChange, { partial = false } = {}) {
    Object.assign(this, { onChange, partial, conversation: new Conversation({ partial }) });
  }

  /** `length` is that of the log, by the job's listing. */
  keepUpWith(length) {
    this.#length = length;
    if (length - this.position > FAR_BEHIND) this.#session?.close();
  }

  async follow(client, id, signal) {
    for (let failures = 0; !signal.aborted && !this.end && !this.failure;) {
      const before = this.position;
      try {
        await this.#catchUp(client, id, signal);
        if (!this.end)
          await client.borrow({ signal, chunks: false }, (one) => this.#listen(one, id));
      } catch (failure) {
        if (!failure.retryable) this.failure = failure;
      }
      this.onChange();
      if (this.position > before) failures = 0;
      else await backOff(failures++, signal);
    }
  }

  async #catchUp(client, id, signal) {
    const last = this.#last;
    // This is refused if the store was restored, and has another event there or none.
    if (last)
      await client.readLog(id, {
        after: last.position,
        after_ts: last.ts,
        limit: 1,
        chunks: false,
      });
    while (this.position < this.#length && !this.end && !signal.aborted) {
      const page = await client.readLog(id, { after: this.position, chunks: false });
      if (page.through <= this.position) return;
      this.takePage(page);
      this.onChange();
    }
  }

  takePage({ events, through, end }) {
    for (const [position, event] of events) this.#take(position, event);
    this.position = Math.max(this.position, through);
    this.end ??= end;
  }

  async #listen(session, id) {
    this.#session = session;
    session.onJobFrame = ({ type, pos, payload }) => {
      if (type === "job.event") this.#take(pos, payload);
      else {
        this.end = payload;
        session.close();
      }
      this.onChange(payload);
    };
    await session.request("job.subscribe", { job_id: id, history: true, after: this.position });
    throw await session.closed;
  }

  #take(position, event) {
    if (position <= this.position) return;
    const { kind, body } = event;
    this.position = event.position = position;
    if (kind === HIDDEN) return;
    this.#last = event;
    if (kind === TEXT) return this.conversation.say(event);
    if (kind === "progress") this.progress = body;
    else if (kind === "artifact_ref") this.artifacts.set(body.uri, body);
    this.calls.note(event);
    this.conversation.note(event);
    this.events.push(event);
    this.#size += weigh(body);
    if (this.events.length > MAX_EVENTS || this.#size > MAX_TEXT) this.#dropOldest();
  }

  #dropOldest() {
    const oldest = this.events.splice(0, Math.ceil(this.events.length / 10));
    this.dropped += oldest.length;
    for (const one of oldest) this.#size -= weigh(one.body);
    this.conversation.dropThrough(oldest.at(-1).position);
  }
}
