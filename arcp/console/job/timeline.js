// A job's events, a line each. Only the lines in view exist as elements.

import { pretty } from "../protocol/json.js";
import { h, reconcile, setAttribute, update } from "../ui/dom.js";
import * as format from "../ui/format.js";
import * as route from "../ui/route.js";
import { offer } from "../ui/widgets.js";
import { ANY_VENDOR, isProblem, labelOf, textOf, toneOf } from "./lines.js";

const ROW = 26; // pixels, as in job.css
const OVERSCAN = 6;
const LINE = 400; // characters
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

function isOfKind(event, kind) {
  if (event.folded) return kind === "metric" && event.kind === kind;
  if (kind === "model") return event.model;
  return kind === "problem" ? isProblem(event) : event.kind.startsWith(kind);
}

/** The search covers all that a line shows. */
function has(event, wanted) {
  return `${labelOf(event)} ${textOf(event)}`.toLowerCase().includes(wanted);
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
  #filters = {};
  #matches = [];
  #seen = 0; // how many of the feed's events the filters have looked at
  #folds = 0;
  #selected;
  #following = true;
  #placedAt = 0; // the scroll position that following set

  #count = h("span.muted");
  #search = h("input", { type: "search", placeholder: "Search", "aria-label": "Search events" });
  #kind = h("select", { "aria-label": "Kind of event" });
  #window = h("div.events-window");
  #sheet = h("div", {}, this.#window);
  #view = h("div.events", { role: "listbox", tabindex: 0, "aria-label": "Events" }, this.#sheet);
  #detail = h("pre.event-detail", { tabindex: 0, role: "region", "aria-label": "Selected event" });

  tools = h("div.tools", {}, this.#count, this.#search, this.#kind);
  element = h("section.timeline", { "aria-label": "Timeline" }, this.#view, this.#detail);

  constructor() {
    this.tools.addEventListener("input", () => {
      route.replace(route.changed({ find: this.#search.value, kind: this.#kind.value }));
    });
    this.#view.addEventListener("scroll", () => this.#scrolled());
    this.#view.addEventListener("keydown", (event) => this.#pressed(event));
    this.#view.addEventListener("click", ({ target }) => {
      const position = Number(target.closest(".event")?.dataset.key);
      const event = this.#matches.find((one) => one.position === position);
      this.#select(event === this.#selected ? undefined : event);
    });
  }

  /** Take the filters from the link. */
  navigate(options) {
    const [find, kind] = [options.get("find") ?? "", options.get("kind") ?? ""];
    if (document.activeElement !== this.#search) this.#search.value = find;
    offer(this.#kind, KINDS, kind);
    if (this.#filters.find === find && this.#filters.kind === kind) return;
    [this.#filters, this.#matches, this.#seen, this.#following] = [{ find, kind }, [], 0, true];
  }

  paint(feed) {
    const top = this.#matches[Math.floor(this.#view.scrollTop / ROW)];
    if (feed !== this.#feed) {
      [this.#feed, this.#matches, this.#seen] = [feed, [], 0];
      this.#selected &&= feed.events.find(({ position }) => position === this.#selected.position);
    }
    this.#paint(top);
  }

  /** `top` stays the first line in view, though events come or go above it. */
  #paint(top) {
    const { events, dropped, partial, calls } = this.#feed;
    const [wanted, kind] = [this.#filters.find.toLowerCase(), this.#filters.kind];
    if (this.#matches[0]?.position < events[0]?.position) {
      this.#matches = this.#matches.filter((event) => event.position >= events[0].position);
    }
    if (this.#folds !== calls.folds) {
      this.#folds = calls.folds;
      this.#matches = this.#matches.filter((event) => isOfKind(event, kind));
    }
    for (const event of events.slice(Math.max(0, this.#seen - dropped))) {
      if (isOfKind(event, kind) && (!wanted || has(event, wanted))) {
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
    setAttribute(this.#view, "aria-activedescendant", event && `event-${event.position}`);
    update(this.#detail, event?.position, () => {
      if (!event) return "";
      if (["log", "thought"].includes(event.kind)) return textOf(event);
      return pretty(event.args ? { args: event.args, ...event.body } : event.body);
    });
    this.#paintWindow();
  }
}
