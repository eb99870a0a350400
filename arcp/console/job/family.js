// The tree of delegation that a job belongs to.

import { h, patch, reconcile, setAttribute, update } from "../ui/dom.js";
import * as format from "../ui/format.js";
import * as route from "../ui/route.js";
import { agentName, card, gist, statusMark } from "../ui/widgets.js";

const STEP = 50; // jobs shown at first, and added by each "Show more"

export class Family {
  #client;
  #ended = new Map(); // these no longer change
  #limit = STEP;
  #card = card("Delegation");
  #rows = h("div.tree");
  #more = h("button.quiet");

  element = this.#card.element;
  /** Whether every job shown has ended. */
  settled = false;

  constructor(client, onMore) {
    this.#client = client;
    this.element.hidden = true;
    this.#card.body.append(this.#rows, this.#more);
    this.#more.addEventListener("click", () => {
      this.#limit += STEP;
      this.settled = false;
      onMore();
    });
  }

  /** Null for a job that has expired. */
  async #find(id) {
    if (this.#ended.has(id)) return this.#ended.get(id);
    const job = await this.#client.job(id, { previews: true }).catch((failure) => {
      if (failure.retryable) throw failure;
      return null;
    });
    if (!job || job.finished_at) this.#ended.set(id, job);
    return job;
  }

  async refresh(job) {
    const line = [job];
    for (let parent; line[0].parent_job_id && (parent = await this.#find(line[0].parent_job_id));) {
      line.unshift(parent);
    }
    const known = new Map(line.map((one) => [one.job_id, one]));
    let hidden = 0;
    for (let level = line; level.length;) {
      const ids = level.flatMap((one) => one.children ?? []).filter((id) => !known.has(id));
      const wanted = ids.slice(0, Math.max(0, this.#limit - known.size));
      hidden += ids.length - wanted.length;
      level = (await Promise.all(wanted.map((id) => this.#find(id)))).filter(Boolean);
      for (const one of level) known.set(one.job_id, one);
    }
    const walk = (one, depth) => [
      { job: one, depth },
      ...(one.children ?? []).flatMap((id) =>
        known.has(id) ? walk(known.get(id), depth + 1) : [],
      ),
    ];
    this.#paint(walk(line[0], 0), job, hidden);
    this.settled = [...known.values()].every((one) => one.finished_at);
  }

  #paint(members, current, hidden) {
    this.element.hidden = members.length < 2;
    this.#more.hidden = !hidden;
    update(this.#more, `Show more (${format.number(hidden)})`);
    const ids = members.map(({ job }) => job.job_id);
    reconcile(this.#rows, ids, (id) => h("a.member", route.toJob(id))).forEach((element, index) => {
      const { job, depth } = members[index];
      element.style.setProperty("--depth", depth);
      setAttribute(element, "aria-current", job.job_id === current.job_id && "true");
      const time = h("span.muted", {}, format.elapsed(job, this.#client.now()));
      const words = format.phrases(gist(job), format.shortId(job.job_id));
      element.title = words;
      patch(element, statusMark(job.status), agentName(job.agent), h("span.gist", {}, words), time);
    });
  }
}
