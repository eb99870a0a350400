// The console's calls to the runtime, over a session that is opened again whenever it is lost.
// Whatever brings a job's frames gets a session of its own, so that it delays no other call.

import { Session, VENDOR, unavailable } from "./session.js";
import { backOff } from "./timing.js";

const SILENCE = 4000; // ms without a reply, after which the link is in doubt

/** It has a `link` event whenever `failure` or `isSilent` changes. */
export class Client extends EventTarget {
  agents = [];
  principal = "";
  version = "";
  connections = 0;
  /** Why the link is down, or null while it is up. */
  failure = unavailable();
  /** Whether requests wait, and none has been answered for some seconds. */
  isSilent = false;
  /** When the runtime last answered, by its clock. */
  heardAt = Date.now();

  #options;
  #session;
  #clockOffset = 0;

  constructor({ url, token, signal }) {
    super();
    this.#options = { url, token, signal };
  }

  /** Stay connected. Resolves with a refusal that is final, or with nothing at an abort. */
  async run() {
    const { signal } = this.#options;
    for (let failures = 0; !signal.aborted; failures++) {
      try {
        this.#adopt(await Session.open(this.#options));
        failures = 0;
        this.#report(null);
        throw await this.#session.closed;
      } catch (failure) {
        if (signal.aborted) return;
        if (!failure.retryable) return failure;
        this.#report(failure);
      }
      await backOff(failures, signal);
    }
  }

  #adopt(session) {
    const { capabilities, runtime, principal, accepted_at: time } = session.welcome;
    this.#session = session;
    this.connections++;
    this.#clockOffset = Date.parse(time) - Date.now();
    this.agents = capabilities.agents ?? [];
    this.principal = principal;
    this.version = runtime.version;
  }

  #report(failure, isSilent = false) {
    [this.failure, this.isSilent] = [failure, isSilent];
    this.dispatchEvent(new Event("link"));
  }

  /** By the runtime's clock, which the browser's may not match. */
  now() {
    return Date.now() + this.#clockOffset;
  }

  /** Call `use` with a session of its own. */
  async borrow(options, use) {
    const session = await Session.open({ ...this.#options, ...options });
    try {
      return await use(session);
    } finally {
      session.close();
    }
  }

  async #request(type, payload, jobId) {
    if (!this.#session) throw unavailable();
    const before = this.heardAt;
    const doubt = setTimeout(() => {
      if (this.heardAt === before && !this.isSilent) this.#report(null, true);
    }, SILENCE);
    try {
      const reply = await this.#session.request(type, payload, jobId);
      this.heardAt = this.now();
      if (this.isSilent) this.#report(null);
      return reply;
    } finally {
      clearTimeout(doubt);
    }
  }

  #extension(name, payload, jobId) {
    return this.#request(VENDOR + name, payload, jobId);
  }

  /** Only a welcome lists them, and a cluster's agents change while a session lasts. */
  async refreshAgents() {
    this.agents = await this.borrow({}, ({ welcome }) => welcome.capabilities.agents ?? []);
  }

  describe(agent) {
    return this.#extension("describe_agent", { agent });
  }

  /** `options` may have `limit`, `cursor` and `previews`. */
  jobs(filter, options) {
    return this.#request("session.list_jobs", { filter, ...options });
  }

  /** By its id, or by the last eight characters of that. */
  async job(id, options) {
    return (await this.jobs({ job_id: id }, options)).jobs[0];
  }

  readLog(id, stretch) {
    return this.#extension("read_log", stretch, id);
  }

  steps(id, after) {
    return this.#extension("list_steps", { after }, id);
  }

  inputPiece(id, offset) {
    return this.#extension("fetch_input", { offset }, id);
  }

  artifactPiece(id, offset) {
    return this.#extension("artifact.fetch", { artifact_id: id, offset });
  }

  putArtifactPiece(piece) {
    return this.#extension("artifact.put", piece);
  }

  async nodes() {
    return (await this.#extension("list_nodes", {})).nodes;
  }

  async schedules() {
    return (await this.#extension("list_schedules", {})).schedules ?? [];
  }

  async quotas() {
    return (await this.#extension("list_quotas", {})).quotas ?? [];
  }

  /** A group may have several rows, which are to be added up. */
  async usage(query) {
    const pages = [];
    do
      pages.push(
        await this.#extension("list_usage", { ...query, cursor: pages.at(-1)?.next_cursor }),
      );
    while (pages.at(-1).next_cursor);
    return pages.flatMap((page) => page.rows ?? []);
  }

  cancel(id, reason) {
    return this.#request("job.cancel", { reason }, id);
  }

  delete(id) {
    return this.#extension("delete", {}, id);
  }

  answer(id, questionId, value) {
    return this.#extension("answer", { question_id: questionId, value }, id);
  }

  send(id, messageId, value) {
    return this.#extension("send", { message_id: messageId, value }, id);
  }

  submit(request) {
    return this.borrow({}, (session) => session.request("job.submit", request));
  }
}
