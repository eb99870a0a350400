// What a job's page keeps of its log, from some position on.

import { VENDOR, backOff } from "../protocol/module.js";
import { Calls } from "./calls.js";
import { Conversation } from "./conversation.js";

export const TEXT = `${VENDOR}text`;

const MAX_EVENTS = 200_000;
const MAX_TEXT = 64_000_000; // characters in the events that are kept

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

  /** One that is `partial` lacks the log's start. `onChange` gets the event, if a live one came. */
  constructor(onChange, { partial = false } = {}) {
    Object.assign(this, { onChange, partial, conversation: new Conversation({ partial }) });
  }

  /** `log` is what the client's `follow` gives. */
  async follow(log, signal) {
    for (let failures = 0; !signal.aborted && !this.end && !this.failure;) {
      try {
        for await (const page of log.read(this.position, signal)) {
          failures = 0;
          this.takePage(page);
          if (page.isLive) for (const [, event] of page.events) this.onChange(event);
          this.onChange(page.isLive ? page.end : undefined);
        }
      } catch (failure) {
        if (signal.aborted) return;
        if (!failure.retryable) this.failure = failure;
        this.onChange();
        await backOff(failures++, signal);
      }
    }
  }

  takePage({ events, through, end }) {
    for (const [position, event] of events) this.#take(position, event);
    this.position = Math.max(this.position, through);
    this.end ??= end;
  }

  #take(position, event) {
    if (position <= this.position) return;
    const { kind, body } = event;
    this.position = event.position = position;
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
