// A job's steps: those that it has recorded, and those that it is in.

import { h, patch, update } from "../ui/dom.js";
import * as format from "../ui/format.js";
import { card, statusMark } from "../ui/widgets.js";

const SHOWN = 100;
const KEPT = 5000;
const PAGES_AT_ONCE = 20;
const MARKS = { succeeded: "success", failed: "error", cancelled: "cancelled" };

export class Steps {
  #client;
  #steps = new Map(); // Each has ended.
  #dropped = 0;
  #after = 0;
  #limit = SHOWN;
  #running = [];
  #card = card("Steps");
  #count = h("span.muted");
  #rows = h("div.tree", { role: "list", tabindex: 0 });
  #earlier = h("button.quiet", { onclick: () => this.#showEarlier() }, "Show earlier");

  element = this.#card.element;
  /** Whether it has read all that an ended job recorded. */
  settled = false;

  constructor(client) {
    this.#client = client;
    this.element.hidden = true;
    this.#card.tools.append(this.#count);
    this.#card.body.append(this.#earlier, this.#rows);
  }

  async refresh(job) {
    let more = job.may?.includes("log") && !this.settled;
    for (let pages = 0; more && pages < PAGES_AT_ONCE; pages++) {
      const page = await this.#client.steps(job.job_id, this.#after);
      for (const step of page.steps) this.#note(step);
      [this.#after, more] = [page.after, page.more];
    }
    this.settled = Boolean(job.finished_at) && !more;
    this.#running = job.running_steps ?? [];
    this.#paint();
  }

  #showEarlier() {
    this.#limit += SHOWN;
    this.#paint();
    this.#rows.focus();
  }

  #note(step) {
    this.#steps.delete(step.id);
    if (step.state in MARKS) this.#steps.set(step.id, step);
    if (this.#steps.size <= KEPT) return;
    this.#steps.delete(this.#steps.keys().next().value);
    this.#dropped++;
  }

  /** An inner step ends before the one around it, and is shown under that. */
  #inOrder() {
    const inside = Map.groupBy(this.#steps.values(), ({ parent }) =>
      this.#steps.has(parent) ? parent : null,
    );
    const walk = (id, depth) =>
      (inside.get(id) ?? []).flatMap((step) => [{ ...step, depth }, ...walk(step.id, depth + 1)]);
    return walk(null, 0);
  }

  #paint() {
    const row = (status, name, note, depth = 0) => {
      const element = h(
        "div.member",
        { role: "listitem" },
        statusMark(status),
        h("span.agent", { title: name }, name),
        h("span.muted", {}, note),
      );
      element.style.setProperty("--depth", Math.min(depth, 4));
      return element;
    };
    const ended = this.#inOrder()
      .slice(-this.#limit)
      .map((step) => {
        const note = format.phrases(
          step.try && `try ${step.try}`,
          step.took != null && format.duration(step.took * 1000),
        );
        return row(MARKS[step.state], step.name, note, step.depth);
      });
    const { scrollTop, scrollHeight, clientHeight } = this.#rows;
    this.element.hidden = !ended.length && !this.#running.length;
    this.#earlier.hidden = ended.length === this.#steps.size;
    patch(
      this.#rows,
      ended,
      this.#running.map((name) => row("running", name, "now")),
    );
    update(this.#count, format.number(this.#steps.size + this.#dropped + this.#running.length));
    if (scrollHeight - scrollTop - clientHeight < 4) this.#rows.scrollTop = this.#rows.scrollHeight;
  }
}
