// What a job has said, and its events, a line each. Only the lines in view exist as elements.

import { h, reconcile, update } from "./dom.js";
import * as format from "./format.js";
import { plain, pretty } from "./json.js";
import * as money from "./money.js";
import { card, options } from "./widgets.js";

const ROW = 26; // pixels, as in views.css
const OVERSCAN = 6;
const LINE = 400; // characters
const ANY_VENDOR = "x-vendor.";
const KINDS = [
  ["", "All kinds"],
  ["log", "Logs"],
  ["problem", "Warnings and errors"],
  ["thought", "Thoughts"],
  ["tool", "Tool calls"],
  ["model", "Model calls"],
  ["status", "Status"],
  ["progress", "Progress"],
  ["metric", "Metrics"],
  ["delegate", "Children"],
  ["artifact", "Artifacts"],
  [ANY_VENDOR, "Vendor events"],
];

const words = (...parts) =>
  parts
    .filter((part) => part != null && part !== "")
    .map(plain)
    .join(" ");
const phrases = (...parts) => parts.filter(Boolean).join(" · ");
const TEXTS = new Map(
  Object.entries({
    log: (body) => body.message,
    thought: (body) => body.text,
    status: (body) => (body.request_id ? body.message : phrases(body.phase, body.message)),
    progress: (body) => phrases(progressText(body), body.message),
    metric: (body) => {
      const value = body.name.startsWith("cost.") ? money.shown(body.value) : body.value;
      return words(body.name, value, body.unit, body.dimensions);
    },
    tool_call: (body) => words(body.tool, body.args),
    tool_result: (body) => (body.error ? words(body.error.code, body.error.message) : body.result),
    delegate: (body) => words(body.agent, body.input),
    artifact_ref: (body) => words(body.content_type, format.bytes(body.byte_size), body.uri),
  }),
);
const LABELS = new Map([
  ["tool_call", "call"],
  ["tool_result", "return"],
  ["artifact_ref", "artifact"],
]);

export function progressText({ current, total, units }) {
  return words(format.number(current), total != null ? `of ${format.number(total)}` : "", units);
}

function textOf(event) {
  // The label has no room for a vendor's kind.
  return (event.text ??= TEXTS.has(event.kind)
    ? plain(TEXTS.get(event.kind)(event.body))
    : words(event.kind, event.body));
}

function labelOf({ kind, body, model }) {
  if (model) return "model";
  if (kind === "log") return body.level;
  if (kind.startsWith(ANY_VENDOR)) return "vendor";
  if (kind === "status" && body.phase === "input_withdrawn") return "closed";
  if (kind === "status" && body.phase === "input_answered") return "answer";
  return kind === "status" && body.request_id ? "question" : (LABELS.get(kind) ?? kind);
}

function toneOf({ kind, body, model }) {
  if (kind === "tool_result" && body.error) return "error";
  if (model) return "model";
  if (kind === "status" && body.request_id) return "question";
  if (kind !== "log") return kind;
  return ["error", "critical"].includes(body.level)
    ? "error"
    : body.level === "warn"
      ? "warn"
      : kind;
}

function isOfKind(event, kind) {
  if (event.folded) return kind === "metric" && event.kind === kind;
  if (kind === "model") return event.model;
  return kind === "problem"
    ? ["warn", "error"].includes(toneOf(event))
    : event.kind.startsWith(kind);
}

function line(event) {
  return h(
    "div.event",
    { role: "option", id: `event-${event.position}`, "data-tone": toneOf(event) },
    h("time", { datetime: event.ts }, format.clock(event.ts)),
    h("span.kind", {}, labelOf(event)),
    h("span.text", {}, textOf(event).slice(0, LINE)),
  );
}

export class Timeline {
  #feed;
  #matches = [];
  #seen = 0; // how many of the feed's events the filters have looked at
  #folds = 0;
  #selected;
  #following = true;
  #placedAt = 0; // the scroll position that following set

  #card = card("Timeline");
  #count = h("span.muted");
  #search = h("input", { type: "search", placeholder: "Search", "aria-label": "Search events" });
  #kind = h("select", { "aria-label": "Kind of event" }, options(KINDS));
  #window = h("div.events-window");
  #sheet = h("div", {}, this.#window);
  #view = h("div.events", { role: "listbox", tabindex: 0, "aria-label": "Events" }, this.#sheet);
  #said = h("pre.said", { tabindex: 0, role: "region", "aria-label": "What the agent said" });
  #detail = h("pre.event-detail", { tabindex: 0, role: "region", "aria-label": "Selected event" });

  element = this.#card.element;

  constructor() {
    this.element.classList.add("timeline");
    this.#card.tools.append(this.#count, this.#search, this.#kind);
    this.#card.body.append(this.#said, this.#view, this.#detail);
    this.#card.tools.addEventListener("input", () => {
      [this.#matches, this.#seen, this.#following] = [[], 0, true];
      this.#paint();
    });
    this.#view.addEventListener("scroll", () => this.#scrolled());
    this.#view.addEventListener("keydown", (event) => this.#pressed(event));
    this.#view.addEventListener("click", ({ target }) => {
      const position = Number(target.closest(".event")?.dataset.key);
      const event = this.#matches.find((one) => one.position === position);
      this.#select(event === this.#selected ? undefined : event);
    });
  }

  paint(_job, feed) {
    const top = this.#matches[Math.floor(this.#view.scrollTop / ROW)];
    if (feed !== this.#feed) {
      [this.#feed, this.#matches, this.#seen] = [feed, [], 0];
      this.#selected &&= feed.events.find(({ position }) => position === this.#selected.position);
    }
    // A feed that starts in the middle cannot tell where a rewind leads.
    this.#paintSaid(feed.partial ? "" : feed.said);
    this.#paint(top);
  }

  #paintSaid(text) {
    const { scrollTop, scrollHeight, clientHeight } = this.#said;
    update(this.#said, text);
    const atEnd = scrollHeight - scrollTop - clientHeight < ROW;
    if (atEnd) this.#said.scrollTop = this.#said.scrollHeight;
  }

  /** `top` stays the first line in view, though events come or go above it. */
  #paint(top) {
    const { events, dropped, partial, models } = this.#feed;
    const [wanted, kind] = [this.#search.value.toLowerCase(), this.#kind.value];
    if (this.#matches[0]?.position < events[0]?.position) {
      this.#matches = this.#matches.filter((event) => event.position >= events[0].position);
    }
    if (this.#folds !== models.folds) {
      this.#folds = models.folds;
      this.#matches = this.#matches.filter((event) => isOfKind(event, kind));
    }
    for (const event of events.slice(Math.max(0, this.#seen - dropped))) {
      if (isOfKind(event, kind) && (!wanted || textOf(event).toLowerCase().includes(wanted))) {
        this.#matches.push(event);
      }
    }
    this.#seen = dropped + events.length;
    const [shown, all] = [this.#matches.length, format.count(this.#seen, "event")];
    const covered = wanted || kind ? shown : events.length;
    const part = `${wanted || kind ? "" : "last "}${format.number(covered)}`;
    const total = covered === this.#seen ? all : `${part} of ${all}`;
    update(this.#count, partial ? "Loading earlier events…" : total);
    this.#sheet.style.height = `${shown * ROW}px`;
    if (this.#following) {
      this.#view.scrollTop = shown * ROW;
      this.#placedAt = this.#view.scrollTop;
    } else if (top && top !== this.#matches[Math.floor(this.#view.scrollTop / ROW)]) {
      this.#view.scrollTop = ROW * this.#matches.findIndex((one) => one.position >= top.position);
    }
    this.#paintWindow();
  }

  #paintWindow() {
    const first = Math.max(0, Math.floor(this.#view.scrollTop / ROW) - OVERSCAN);
    const visible = this.#matches.slice(first, first + innerHeight / ROW + 2 * OVERSCAN);
    const events = new Map(visible.map((event) => [event.position, event]));
    this.#window.style.top = `${first * ROW}px`;
    reconcile(this.#window, [...events.keys()], (position) => line(events.get(position))).forEach(
      (element, index) => (element.ariaSelected = visible[index] === this.#selected),
    );
  }

  #scrolled() {
    const { scrollTop, scrollHeight, clientHeight } = this.#view;
    if (scrollTop !== this.#placedAt) {
      this.#following = !this.#selected && scrollHeight - scrollTop - clientHeight < ROW;
      this.#placedAt = null;
    }
    this.#paintWindow();
  }

  #pressed(event) {
    const last = this.#matches.length - 1;
    const at = this.#matches.indexOf(this.#selected);
    const from = at < 0 ? last + 1 : at;
    const page = Math.floor(this.#view.clientHeight / ROW);
    const steps = {
      ArrowUp: -1,
      ArrowDown: 1,
      PageUp: -page,
      PageDown: page,
      Home: -from,
      End: last,
    };
    if (event.key === "Escape") return this.#select(undefined);
    if (!(event.key in steps)) return;
    event.preventDefault();
    const index = Math.max(0, Math.min(last, from + steps[event.key]));
    const lowest = (index + 1) * ROW - this.#view.clientHeight;
    this.#view.scrollTop = Math.min(index * ROW, Math.max(lowest, this.#view.scrollTop));
    this.#select(this.#matches[index]);
  }

  #select(event) {
    this.#selected = event;
    const { scrollTop, scrollHeight, clientHeight } = this.#view;
    this.#following = !event && scrollHeight - scrollTop - clientHeight < ROW;
    this.#view.setAttribute("aria-activedescendant", event ? `event-${event.position}` : "");
    update(this.#detail, event?.position, () => {
      if (!event) return "";
      if (["log", "thought"].includes(event.kind)) return textOf(event);
      return pretty(event.args ? { args: event.args, ...event.body } : event.body);
    });
    this.#paintWindow();
  }
}
