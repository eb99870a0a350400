// The jobs that wait for this person's answer. The shell counts them, and the inbox shows them.

import { poll } from "../ui/polling.js";

const MOST = 500;

/** It has a `change` event after each look. */
export class Waiting extends EventTarget {
  /** Null until the runtime has answered. */
  jobs = null;
  hasMore = false;
  failure = null;

  constructor(client, signal) {
    super();
    this.hurry = poll(client, 1000, signal, async () => {
      try {
        const found = [];
        let cursor;
        do {
          const page = await client.jobs({ answerable: true }, { limit: MOST, cursor });
          found.push(...page.jobs);
          cursor = page.next_cursor;
        } while (cursor && found.length < MOST);
        [this.jobs, this.hasMore, this.failure] = [found, Boolean(cursor), null];
      } catch (failure) {
        this.failure = failure;
      }
      this.dispatchEvent(new Event("change"));
    });
  }

  get count() {
    return (this.jobs ?? []).reduce((sum, job) => sum + job.answerable.length, 0);
  }
}
