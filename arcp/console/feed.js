// One job's log, followed across reconnections by position.

import { ModelCalls } from "./models.js";
import { VENDOR } from "./session.js";
import { backOff } from "./timing.js";

const MAX_EVENTS = 200_000;
const MAX_TEXT = 64_000_000; // characters in the events that are kept
export const MAX_PREVIEW = 200_000; // characters of a result, or of what the agent said

export function chunkBytes({ encoding, data }) {
  return encoding === "utf8" ? new TextEncoder().encode(data) : fromBase64(data);
}

export function fromBase64(text) {
  return Uint8Array.fromBase64?.(text) ?? Uint8Array.from(atob(text), (one) => one.charCodeAt(0));
}

export class Feed {
  events = [];
  dropped = 0; // the oldest events, no longer kept
  progress;
  questions = new Map();
  artifacts = new Map();
  models = new ModelCalls();
  said = ""; // the end of the agent's text, with rewinds applied
  /** Of a streamed result: where it starts in the log, and its first text, if it is text. */
  stream;
  end;
  failure;

  #size = 0;
  #saidInAll = 0; // code points, which is what a rewind counts
  #decoder = new TextDecoder("utf-8", { fatal: true });

  /** `onChange` gets each event's kind. A feed that starts `after` a position is `partial`. */
  constructor(onChange, after = 0) {
    this.onChange = onChange;
    this.position = after;
    this.partial = after > 0;
  }

  async follow(client, id, signal) {
    for (let failures = 0; !signal.aborted && !this.end && !this.failure;) {
      const before = this.position;
      const chunks = !this.partial && !this.stream?.cut;
      try {
        await client.borrow({ signal, chunks }, (one) => this.#read(one, id));
      } catch (failure) {
        if (!failure.retryable) this.failure = failure;
      }
      this.onChange();
      if (this.position > before) failures = 0;
      else await backOff(failures++, signal);
    }
  }

  async #read(session, id) {
    session.onJobFrame = ({ type, pos, payload }, size) => {
      if (pos <= this.position) return;
      this.position = pos;
      if (type !== "job.event") this.end = payload;
      else if (payload.kind === "result_chunk") this.#preview(payload.body);
      else if (payload.kind === `${VENDOR}text`) this.#say(payload.body.text);
      else this.#keep(payload, size);
      // The rest of a long result is left on the runtime until someone downloads it.
      if (this.end || (payload.kind === "result_chunk" && this.stream.cut)) session.close();
      this.onChange(payload.kind);
    };
    const after = this.position;
    await session.request("job.subscribe", {
      job_id: id,
      history: true,
      after,
      reattach: after > 0,
    });
    throw await session.closed;
  }

  #preview(chunk) {
    const stream = (this.stream ??= { after: this.position - 1, text: "", cut: false });
    try {
      const text = this.#decoder.decode(chunkBytes(chunk), { stream: chunk.more });
      if (text.includes("\0")) throw new TypeError("not text");
      stream.cut = stream.text.length + text.length > MAX_PREVIEW;
      stream.text = (stream.text + text).slice(0, MAX_PREVIEW);
    } catch {
      Object.assign(stream, { text: "", cut: true });
    }
  }

  #say(text) {
    this.said += text;
    this.#saidInAll += [...text].length;
    if (this.said.length > 3 * MAX_PREVIEW) this.said = [...this.said].slice(-MAX_PREVIEW).join("");
  }

  #rewind(keep) {
    if (keep >= this.#saidInAll) return;
    this.said = [...this.said].slice(0, keep - this.#saidInAll).join("");
    this.#saidInAll = keep;
  }

  #noteStatus(body) {
    if (body.phase === "rewind" && "keep" in body) this.#rewind(body.keep);
    else if (body.phase !== "input_required") this.questions.delete(body.request_id);
    else if (body.request_id) this.questions.set(body.request_id, body);
  }

  #keep(event, size) {
    const { kind, body } = event;
    if (kind === "progress") this.progress = body;
    else if (kind === "artifact_ref") this.artifacts.set(body.uri, body);
    else if (kind === "status") this.#noteStatus(body);
    this.models.note(event);
    event.size = size;
    event.position = this.position;
    this.events.push(event);
    this.#size += size;
    if (this.events.length > MAX_EVENTS || this.#size > MAX_TEXT) {
      const oldest = this.events.splice(0, Math.ceil(this.events.length / 10));
      this.dropped += oldest.length;
      for (const one of oldest) this.#size -= one.size;
    }
  }
}
