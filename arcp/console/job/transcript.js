// The conversation on the page. It stays at its end until the person scrolls away or selects text.

import { ASKED } from "../questions/log.js";
import { outcomeView } from "../questions/outcome.js";
import { h, reconcile, update } from "../ui/dom.js";
import { artifactButton } from "../ui/files.js";
import * as format from "../ui/format.js";
import { showGrowing } from "../ui/text.js";
import { inputView, valueView } from "../ui/values.js";
import { workView } from "./work.js";

const STEP = 60; // entries shown at first, and added by each "Show earlier"
const NEAR = 32; // pixels

export function bubble(name, time, ...content) {
  const byline = h(
    "p.byline",
    {},
    h("strong", {}, name),
    time && h("time", { datetime: time }, format.moment(time)),
  );
  return h("div.bubble", {}, byline, content);
}

function textView({ text }) {
  const [element, note] = [h("div.said"), h("p.left-out")];
  const grow = showGrowing(element, text);
  const paint = () => {
    update(note, text.start > 0 && "The start of this text is not shown.");
    grow();
  };
  return { element: h("div", {}, note, element), paint };
}

function questionView(entry, client) {
  const { body } = entry.event;
  const [asked, outcome] = [
    body.phase === ASKED && h("p.prompt", {}, body.message),
    h("div.bubble"),
  ];
  const element = h(
    "div.exchange",
    {},
    asked && h("div.asked", {}, h("span.kind", {}, "Asked"), asked),
    outcome,
  );
  const paint = (job) => {
    const { closing } = entry;
    element.hidden = !closing && Boolean(job.questions?.includes(body.request_id)); // It has a form.
    update(outcome, closing?.position, () =>
      closing ? outcomeView(client, closing) : h("p.muted", {}, "No answer"),
    );
  };
  return { element, paint };
}

function viewOf(entry, client, job) {
  const { body, ts } = entry.event;
  if (entry.type === "text") return textView(entry);
  if (entry.type === "work") return workView(entry);
  if (entry.type === "question") return questionView(entry, client);
  if (entry.type === "file")
    return { element: h("div.attachments", {}, artifactButton(client, body.uri, body)) };
  const value =
    "value" in body
      ? valueView(client, body.value)
      : h("p.muted", {}, "A message, which you may not read");
  return { element: bubble(job.principal, ts, value) };
}

export class Transcript {
  #client;
  #conversation;
  #views = new Map(); // by position
  #first = null; // the position of the first entry shown, while the person reads away from the end
  #following = true;
  #placedAt = 0;
  #hasInput = false;

  #input = h("div", { role: "group", "aria-label": "Input" });
  #note = h("p.muted.centered");
  #earlier = h("button.quiet.earlier", { onclick: () => this.#showEarlier() }, "Show earlier");
  #entries = h("div.entries");
  #newest = h("button.newest", { onclick: () => this.toEnd(), hidden: true }, "Newest ↓");
  #scroller = h("div.transcript", { role: "region", "aria-label": "Conversation", tabindex: 0 });

  /** The elements of `after` follow the entries. */
  constructor(client, signal, after, repaint) {
    [this.#client, this.repaint] = [client, repaint];
    const content = h(
      "div.entries",
      {},
      this.#input,
      this.#note,
      this.#earlier,
      this.#entries,
      after,
    );
    this.#scroller.append(content);
    this.#scroller.addEventListener("scroll", () => this.#scrolled());
    this.element = h("div.conversation", {}, this.#scroller, this.#newest);
    const observer = new ResizeObserver(() => this.#follow());
    for (const element of [content, this.#scroller]) observer.observe(element);
    signal.addEventListener("abort", () => observer.disconnect());
  }

  async readInput(job) {
    if (this.#hasInput || !job.may?.includes("input")) return;
    const view = await inputView(this.#client, job.job_id);
    this.#hasInput = true;
    if (view) this.#input.append(bubble(job.principal, job.created_at, view));
  }

  paint(job, { conversation, partial }) {
    if (conversation !== this.#conversation) {
      this.#conversation = conversation;
      this.#views.clear();
      this.#entries.replaceChildren();
    }
    const { entries, dropped } = conversation;
    const kept =
      this.#first === null ? Infinity : entries.findLastIndex((one) => one.position <= this.#first);
    const shown = entries.slice(Math.max(0, Math.min(kept, entries.length - STEP)));
    const view = (entry) => this.#views.get(entry.position) ?? viewOf(entry, this.#client, job);
    this.#views = new Map(shown.map((entry) => [entry.position, view(entry)]));
    reconcile(
      this.#entries,
      [...this.#views.keys()],
      (position) => this.#views.get(position).element,
    );
    for (const { paint } of this.#views.values()) paint?.(job);
    this.#earlier.hidden = shown.length === entries.length;
    const limited =
      !job.may?.includes("log") && "You may see only how this job ends, and any question for you.";
    const lacking =
      dropped > 0 && this.#earlier.hidden && "The start of the conversation is not shown.";
    update(this.#note, partial ? "Loading earlier events…" : limited || lacking);
    this.#follow();
  }

  #showEarlier() {
    const [first] = this.#views.keys();
    const { entries } = this.#conversation;
    const index = entries.findIndex((one) => one.position >= first);
    [this.#first, this.#following] = [entries[Math.max(0, index - STEP)].position, false];
    this.#scroller.focus({ preventScroll: true });
    this.repaint();
  }

  #scrolled() {
    const { scrollTop, scrollHeight, clientHeight } = this.#scroller;
    // The browser scrolls down by itself when something above grows.
    if (!clientHeight || (this.#following && scrollTop >= this.#placedAt)) return;
    this.#placedAt = scrollTop;
    this.#setFollowing(scrollHeight - scrollTop - clientHeight < NEAR);
  }

  #setFollowing(following) {
    this.#following = this.#newest.hidden = following;
    this.#first = following ? null : (this.#first ?? this.#views.keys().next().value ?? null);
  }

  #follow() {
    const selection = getSelection();
    const { scrollTop, scrollHeight, clientHeight } = this.#scroller;
    if (!this.#following) return;
    if (!selection.isCollapsed && this.#scroller.contains(selection.anchorNode)) {
      this.#setFollowing(scrollHeight - scrollTop - clientHeight < NEAR);
    } else this.toEnd();
  }

  toEnd() {
    if (document.activeElement === this.#newest) this.#scroller.focus({ preventScroll: true });
    this.#setFollowing(true);
    this.#scroller.scrollTop = this.#scroller.scrollHeight;
    this.#placedAt = this.#scroller.scrollTop;
  }
}
