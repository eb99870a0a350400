// What a job's log says of its questions. The search begins at its end.

export const [ASKED, ANSWERED, WITHDRAWN] = ["input_required", "input_answered", "input_withdrawn"];

const KINDS = [ASKED, ANSWERED, WITHDRAWN].map((phase) => `status.${phase}`);

export class QuestionLog {
  #client;
  #connections;
  #latest = new Map(); // the newest event of each question that was looked for, or null
  #read = 0; // They are known up to this position.

  constructor(client) {
    this.#client = client;
  }

  /** The event that asked, answered or withdrew it, whichever came last. */
  latest(id) {
    return this.#latest.get(id);
  }

  /** Bring the questions with these `ids` up to the job's listing, and forget the others. */
  async refresh(job, ids) {
    // While the link was down, the store may have been restored from a backup.
    const { connections } = this.#client;
    const known = connections === this.#connections ? this.#latest : new Map();
    const [found, wanted] = [new Map(ids.map((id) => [id, known.get(id) ?? null])), new Set(ids)];
    for (let through = job.log_length; through > 0;) {
      if (through <= this.#read) for (const id of known.keys()) wanted.delete(id);
      if (!wanted.size) break;
      const after = [...wanted].every((id) => known.has(id)) ? this.#read : 0;
      const limit = 4 * wanted.size;
      const page = await this.#client.readLog(job.job_id, {
        after,
        before: through + 1,
        kinds: KINDS,
        limit,
      });
      for (const [, event] of page.events.toReversed()) {
        if (wanted.delete(event.body.request_id)) found.set(event.body.request_id, event);
      }
      through = page.after;
    }
    [this.#latest, this.#read, this.#connections] = [found, job.log_length, connections];
  }
}
