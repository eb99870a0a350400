// The console's calls to the runtime. Each is sent once, since a person decides on any repeat.
// Whatever brings a job's frames gets a link of its own, so that it delays no other call.

import { readLong } from "./json.js";
import {
  Line,
  Link,
  Tail,
  VENDOR,
  artifactId,
  chunksOf,
  download,
  downloadInput,
  encode,
  socketUrl,
  unavailable,
  upload,
} from "./module.js";

const FAR_BEHIND = 2000; // A browser takes in pages of events far quicker than single frames.
const SMALL_PIECE = 16 * 1024;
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

  #terms;
  #signal;
  #line;
  #clockOffset = 0;
  #ask = (type, payload, jobId) => this.#request(type, payload, jobId);

  constructor({ token, signal }) {
    super();
    const url = socketUrl();
    this.#terms = { url, token: token ?? "", name: "arcp-console", reconnect: Infinity, readLong };
    this.#signal = signal;
    this.#line = this.#newLine(signal);
  }

  #newLine(signal, terms) {
    const line = new Line({ ...this.#terms, ...terms });
    if (signal.aborted) line.end();
    signal.addEventListener("abort", () => line.end());
    return line;
  }

  /** Stay connected. Resolves with a refusal that is final, or with nothing at an abort. */
  async run() {
    this.#line.onLink = (failure = null) => {
      if (!failure) this.#adopt(this.#line.welcome);
      this.#report(failure);
    };
    const refusal = await this.#line.run();
    return this.#signal.aborted ? undefined : refusal;
  }

  #adopt({ capabilities, runtime, principal, accepted_at: time }) {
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

  /** Call `use` with a link of its own. */
  async #borrow(use) {
    const link = await Link.open(this.#terms, this.#terms.token, this.#signal);
    try {
      return await use(link);
    } finally {
      link.close();
    }
  }

  async #request(type, payload, jobId) {
    const { link } = this.#line;
    if (!link) throw unavailable();
    const before = this.heardAt;
    const doubt = setTimeout(() => {
      if (this.heardAt === before && !this.isSilent) this.#report(null, true);
    }, SILENCE);
    try {
      const reply = await link.request(type, encode(payload), { jobId });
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
    this.agents = await this.#borrow(({ welcome }) => welcome.capabilities.agents ?? []);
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

  /** A listed job's log, less its streamed result. Give `keepUpWith` each later listing. */
  follow({ job_id: id, log_length: length, finished_at: isOver }, signal) {
    const line = this.#newLine(signal, { chunks: false });
    const readPage = (stretch) => this.readLog(id, { ...stretch, chunks: false });
    // The last record may be the end, after which nobody can subscribe.
    const tail = line.follow(id, isOver ? Infinity : Math.max(0, length - 1), readPage);
    if (!isOver) line.run();
    return {
      read: (after, signal) => tail.read(after, { signal }),
      keepUpWith({ log_length: length }) {
        if (tail.end) line.end();
        else if (length - tail.position > FAR_BEHIND) {
          tail.skipTo(length - 1);
          line.link?.close();
        }
      },
    };
  }

  /** The streamed result of a job that has ended. */
  async fetchStream(id) {
    const tail = new Tail(this.#line, Infinity, (stretch) => this.readLog(id, stretch));
    const parts = [];
    for await (const bytes of chunksOf(tail)) {
      // A blob for each token would be slow, and the browser can keep only blobs on its disk.
      parts.push(bytes.length > SMALL_PIECE ? new Blob([bytes]) : bytes);
    }
    return new Blob(parts);
  }

  steps(id, after) {
    return this.#extension("list_steps", { after }, id);
  }

  inputPiece(id, offset) {
    return this.#extension("fetch_input", { offset }, id);
  }

  fetchInput(id) {
    return downloadInput(this.#ask, id);
  }

  /** Its `size`, `content_type` and any `name`. */
  describeArtifact(uri) {
    const pastTheEnd = { artifact_id: artifactId(uri), offset: Number.MAX_SAFE_INTEGER };
    return this.#extension("artifact.fetch", pastTheEnd);
  }

  /** Its `blob`, `content_type` and any `name`. */
  fetchArtifact(uri) {
    return download(this.#ask, { uri });
  }

  /** Resolves with an `ArtifactRef`. `onProgress` gets the bytes that are stored so far. */
  putArtifact(file, signal, onProgress) {
    return upload(this.#ask, file, { signal, onProgress });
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
    return this.#borrow((link) => link.request("job.submit", encode(request)));
  }
}
