// The console's calls to the runtime, over a session that is opened again whenever it is lost.
// Whatever brings a job's frames gets a session of its own, so that it delays no other call.

import { Session, VENDOR, unavailable } from "./session.js";
import { backOff } from "./timing.js";

export class Client {
  agents = [];
  version = "";

  #token;
  #signal;
  #session;
  #clockOffset = 0;

  constructor(token, signal) {
    this.#token = token;
    this.#signal = signal;
  }

  /** Stay connected and tell `onChange` of each change. Resolves with a refusal that is final. */
  async run(onChange) {
    for (let failures = 0; !this.#signal.aborted; failures++) {
      try {
        this.#adopt(await this.open({}));
        failures = 0;
        onChange(null);
        throw await this.#session.closed;
      } catch (failure) {
        if (this.#signal.aborted) return;
        if (!failure.retryable) return failure;
        onChange(failure);
      }
      await backOff(failures, this.#signal);
    }
  }

  #adopt(session) {
    const { capabilities, runtime, accepted_at: time } = session.welcome;
    this.#session = session;
    this.#clockOffset = Date.parse(time) - Date.now();
    this.agents = capabilities.agents ?? [];
    this.version = runtime.version;
  }

  /** By the runtime's clock, which the browser's may not match. */
  now() {
    return Date.now() + this.#clockOffset;
  }

  open({ signal = this.#signal, chunks }) {
    return Session.open({ token: this.#token, signal, chunks });
  }

  /** Call `use` with a session of its own. */
  async borrow(options, use) {
    const session = await this.open(options);
    try {
      return await use(session);
    } finally {
      session.close();
    }
  }

  async #request(type, payload, jobId) {
    if (!this.#session) throw unavailable();
    return this.#session.request(type, payload, jobId);
  }

  jobs(filter, limit, cursor) {
    return this.#request("session.list_jobs", { filter, limit, cursor });
  }

  async job(id) {
    return (await this.jobs({ job_id: id })).jobs[0];
  }

  async nodes() {
    return (await this.#request(`${VENDOR}list_nodes`, {})).nodes;
  }

  cancel(id, reason) {
    return this.#request("job.cancel", { reason }, id);
  }

  answer(id, questionId, value) {
    return this.#request(`${VENDOR}answer`, { question_id: questionId, value }, id);
  }

  submit(request) {
    return this.borrow({}, (session) => session.request("job.submit", request));
  }
}
