// A job's log as a conversation: what was said, asked and sent, with the work between in groups.
// Each entry has a `type` and a `position`, and the `event` that began it.

import { ASKED } from "../questions/log.js";
import { GrowingText } from "../ui/text.js";
import { isCost } from "./calls.js";
import { isProblem } from "./lines.js";

const MOST_ENTRIES = 5000;
const MOST_TEXT = 8_000_000; // characters in all the entries

const codePoints = (text) => text.length - (text.match(/[\udc00-\udfff]/g)?.length ?? 0);

function isWork(event) {
  if (event.kind === "metric") return isCost(event) && !event.folded && !event.ofCall;
  return !["progress", "tool_result"].includes(event.kind);
}

/** After these the agent begins a new paragraph. A log line may come in the middle of a word. */
const breaksText = ({ kind }) => ["tool_call", "delegate"].includes(kind);

export class Conversation {
  entries = [];
  dropped = 0; // the oldest entries, no longer kept
  messageIds = new Set();

  #partial;
  #speaking; // the entry that more text goes on with
  #said = 0; // code points in all, which is what a rewind counts
  #kept = 0; // those of them in the entries
  #questions = new Map();

  constructor({ partial }) {
    this.#partial = partial;
  }

  say(event) {
    const count = codePoints(event.body.text);
    this.#speaking ??= this.#add("text", event, { text: new GrowingText(), count: 0 });
    this.#speaking.text.append(event.body.text);
    this.#speaking.count += count;
    this.#said += count;
    this.#kept += count;
  }

  note(event) {
    const { kind, body } = event;
    if (kind === "status" && body.phase === "rewind" && "keep" in body) this.#rewind(body.keep);
    else if (kind === "status" && body.request_id) this.#noteQuestion(event);
    else if (kind === "status" && body.message_id) {
      this.messageIds.add(body.message_id);
      this.#add("message", event);
    } else if (kind === "artifact_ref") this.#add("file", event);
    else if (isWork(event)) this.#noteWork(event);
  }

  #add(type, event, more) {
    if (type !== "work") this.#speaking = null;
    if (this.entries.length >= MOST_ENTRIES || this.#kept > MOST_TEXT) {
      this.#drop(Math.ceil(this.entries.length / 10));
    }
    this.entries.push({ type, event, position: event.position, ...more });
    return this.entries.at(-1);
  }

  #noteWork(event) {
    const last = this.entries.at(-1);
    const group =
      last?.type === "work" ? last : this.#add("work", event, { events: [], problems: 0 });
    // The child's own line says all that the check of the lease before it does.
    const check = group.events.at(-1);
    if (
      event.kind === "delegate" &&
      check?.body.tool === "agent.delegate" &&
      !check.outcome?.body.error
    )
      group.events.pop();
    group.events.push(event);
    if (isProblem(event)) group.problems++;
    if (breaksText(event)) this.#speaking = null;
  }

  #noteQuestion(event) {
    const { request_id: id, phase, message } = event.body;
    const asked = this.#questions.get(id);
    if (phase !== ASKED) {
      this.#questions.delete(id);
      (asked ?? this.#add("question", event)).closing = event;
    } else if (asked?.event.body.message !== message) {
      this.#questions.set(id, this.#add("question", event));
    }
  }

  #rewind(keep) {
    // Without the log's start it cannot tell how far back that is, so none of the text stands.
    let excess = this.#partial ? Infinity : this.#said - keep;
    for (let index = this.entries.length - 1; index >= 0 && excess > 0; index--) {
      const entry = this.entries[index];
      if (entry.type !== "text") continue;
      const count = Math.min(excess, entry.count);
      entry.text.replace([...entry.text.text].slice(0, -count).join(""));
      entry.count -= count;
      this.#kept -= count;
      excess -= count;
      if (entry.count) continue;
      this.entries.splice(index, 1);
      if (entry === this.#speaking) this.#speaking = null;
    }
    this.#said = Math.min(this.#said, keep);
  }

  #drop(count) {
    for (const entry of this.entries.splice(0, count)) {
      this.#kept -= entry.count ?? 0;
      if (entry === this.#speaking) this.#speaking = null;
      if (entry.type === "question") this.#questions.delete(entry.event.body.request_id);
    }
    this.dropped += count;
  }

  /** Let go of the work up to that position, as the feed has. */
  dropThrough(position) {
    for (const entry of this.entries) {
      if (entry.type !== "work" || entry.position > position) continue;
      const kept = entry.events.filter((event) => event.position > position);
      entry.dropped = (entry.dropped ?? 0) + entry.events.length - kept.length;
      entry.events = kept;
    }
  }
}
