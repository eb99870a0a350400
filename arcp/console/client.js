// An ARCP client for pages, workers and Node, in one module. docs/browser.md is its manual.
//
// A `Link` is one WebSocket. A `Line` opens link after link, and sends again what a loss has cut
// off. A `Tail` holds the newest records of one job, and its readers fetch older ones in pages.
// No session is ever resumed: keys, ids and positions make each repeat harmless.

// The public types. client.d.ts has the same, with what each means.

/**
 * @typedef {{
 *   url?: string | URL;
 *   token?: string | (() => string | Promise<string>);
 *   reconnect?: number;
 *   requestTimeout?: number;
 *   maxResultSize?: number;
 * }} ConnectOptions
 */

/**
 * @typedef {{
 *   readonly agents: AgentInfo[];
 *   readonly principal: string;
 *   submit<Result = unknown>(
 *     agent: string,
 *     input?: unknown,
 *     options?: SubmitOptions,
 *   ): Promise<Job<Result>>;
 *   subscribe<Result = unknown>(jobId: string, options?: { history?: boolean }): Promise<Job<Result>>;
 *   jobs(filter?: JobFilter): AsyncGenerator<JobInfo, void>;
 *   putArtifact(data: Blob | BufferSource | string, options?: PutOptions): Promise<ArtifactRef>;
 *   fetchArtifact(ref: string | { uri: string }, options?: Abortable): Promise<File>;
 *   request(type: string, payload?: object, options?: { jobId?: string }): Promise<unknown>;
 *   close(): Promise<void>;
 * }} Session
 */

/**
 * @template [Result=unknown]
 * @typedef {{
 *   readonly id: string;
 *   readonly agent: string;
 *   events(options?: Abortable): AsyncGenerator<JobEvent, void>;
 *   result(options?: Abortable): Promise<Result>;
 *   stream(options?: Abortable): AsyncGenerator<Uint8Array<ArrayBuffer>, void>;
 *   info(): Promise<JobInfo>;
 *   questions(): Promise<Question[]>;
 *   answer(requestId: string, value: unknown): Promise<void>;
 *   send(value: unknown, options?: { idempotencyKey?: string }): Promise<void>;
 *   cancel(reason?: string): Promise<void>;
 *   input(): Promise<unknown>;
 *   rerun(options?: { keepSteps?: boolean; idempotencyKey?: string }): Promise<Job<Result>>;
 *   delete(): Promise<void>;
 * }} Job
 */

/** @typedef {Extract<JobEvent, { kind: "input_required" }> & { mayAnswer: boolean }} Question */

/** @typedef {{ signal?: AbortSignal }} Abortable */

/** @typedef {Record<string, string[]>} Lease */

/**
 * @typedef {{
 *   lease?: Lease;
 *   budget?: string | string[] | Record<string, number | string>;
 *   expiresIn?: number;
 *   expiresAt?: Date | string;
 *   maxRuntime?: number;
 *   ttl?: number;
 *   priority?: number;
 *   labels?: Record<string, string>;
 *   startAt?: Date | string;
 *   delay?: number;
 *   idempotencyKey?: string;
 *   traceId?: string;
 * }} SubmitOptions
 */

/**
 * @typedef {{
 *   status?: Status | Status[];
 *   agent?: string;
 *   createdAfter?: Date | string;
 *   labels?: Record<string, string>;
 *   principal?: string;
 *   roots?: boolean;
 * }} JobFilter
 */

/**
 * @typedef {{
 *   contentType?: string;
 *   name?: string;
 *   ttl?: number;
 *   onProgress?: (stored: number, total: number) => void;
 *   signal?: AbortSignal;
 * }} PutOptions
 */

/** @typedef {{ uri: string; sha256?: string; size?: number; content_type?: string }} ArtifactRef */

/**
 * @typedef {"pending" | "running" | "input_required" | "success" | "error" | "cancelled" | "timed_out"} Status
 */

/**
 * @typedef {{
 *   name: string;
 *   versions: string[];
 *   default?: string;
 *   description?: string;
 *   inputSchema?: Record<string, unknown>;
 *   outputSchema?: Record<string, unknown>;
 *   needs: Lease;
 *   needsByVersion: Record<string, Lease>;
 * }} AgentInfo
 */

/**
 * @typedef {{
 *   id: string;
 *   agent: string;
 *   status: Status;
 *   createdAt: Date;
 *   startedAt?: Date;
 *   finishedAt?: Date;
 *   error?: ARCPError;
 *   lease: Lease;
 *   expiresAt?: Date;
 *   budget: Record<string, string>;
 *   principal: string;
 *   parentId?: string;
 *   traceId?: string;
 *   attempt?: number;
 *   children: string[];
 *   questions: string[];
 *   waitingFor?: "answer" | "message" | "timer" | "child";
 *   messageSchema?: Record<string, unknown>;
 *   labels: Record<string, string>;
 *   spent: Record<string, string>;
 *   approvers: Record<string, string[]>;
 *   startAt?: Date;
 *   rerunOf?: string;
 * }} JobInfo
 */

/**
 * @typedef {{ ts: Date } & (
 *   | { kind: "log"; level: string; message: string }
 *   | { kind: "thought"; text: string }
 *   | { kind: "tool_call"; tool: string; callId: string; args?: unknown }
 *   | { kind: "tool_result"; callId: string; result?: unknown; error?: unknown }
 *   | { kind: "status"; phase: string; message?: string }
 *   | {
 *       kind: "metric";
 *       name: string;
 *       value: number | bigint;
 *       unit?: string;
 *       dimensions?: Record<string, unknown>;
 *     }
 *   | {
 *       kind: "artifact_ref";
 *       uri: string;
 *       contentType: string;
 *       byteSize?: number;
 *       sha256?: string;
 *       name?: string;
 *     }
 *   | {
 *       kind: "delegate";
 *       agent: string;
 *       delegateId?: string;
 *       childJobId?: string;
 *       input?: unknown;
 *       leaseRequest?: Lease;
 *     }
 *   | { kind: "progress"; current: number; total?: number; units?: string; message?: string }
 *   | {
 *       kind: "result_chunk";
 *       resultId: string;
 *       chunkSeq: number;
 *       data: Uint8Array<ArrayBuffer>;
 *       encoding: string;
 *       more: boolean;
 *     }
 *   | {
 *       kind: "input_required";
 *       requestId: string;
 *       prompt: string;
 *       schema?: Record<string, unknown>;
 *       approvers?: string[];
 *     }
 *   | { kind: "input_answered"; requestId: string; value?: unknown; by?: string }
 *   | { kind: "input_withdrawn"; requestId: string }
 *   | { kind: "message_received"; value?: unknown }
 *   | { kind: "text"; text: string }
 *   | { kind: "rewind"; keep: number }
 *   | { kind: `x-vendor.${string}`; body: unknown }
 * )} JobEvent
 */

/** @typedef {any} Wire JSON from the runtime, or for it. docs/extensions.md has its forms. */
/** @typedef {(type: string, payload: object, jobId?: string) => Promise<Wire>} Ask */

const VENDOR = "x-vendor.arcp.";
const NEEDED = ["positions", "durable_keys", "teams"].map((name) => VENDOR + name);
const FEATURES = [
  ...["heartbeat", "ack", "list_jobs", "subscribe", "progress", "agent_versions"],
  ...["lease_expires_at", "cost.budget", "model.use", ...NEEDED],
  ...["details", "control", "input", "artifacts", "schemas", "nodes"].map((name) => VENDOR + name),
  ...["conversation", "ttl", "priority"].map((name) => VENDOR + name),
];
const HIDDEN = `${VENDOR}hidden`;
const REQUEST_TIMEOUT = 30; // seconds
const PULSE = 15_000; // ms of silence after which a link is asked for a sign of life
const STEADY = 5000; // ms after which a link has proved itself, even with nothing to carry
const LONGEST_TIMER = 2 ** 31 - 1; // A longer one would fire at once.
const ACK_EVERY = 2000;
const WINDOW = 2 ** 20; // A tail keeps at least this many characters of frames, and at most twice.
const MOST_ARGUMENTS = 8192;
const PIECE = 256 * 1024;
const LARGEST_HASHED = 256 * 2 ** 20; // A browser can hash only what it holds whole.

// Errors

/** What every refused call and every failed job rejects with. */
export class ARCPError extends Error {
  /** @param {Wire} failure */
  constructor({ code, message, retryable, details }) {
    const { [`${VENDOR}code`]: trueCode, [`${VENDOR}retryable`]: truly, ...rest } = details ?? {};
    super(message || code);
    this.name = "ARCPError";
    /** @type {string} */
    this.code = trueCode ?? code;
    this.retryable = Boolean(truly ?? retryable);
    /** @type {Record<string, unknown>} */
    this.details = rest;
  }
}

/** @type {(code: string, message: string, retryable?: boolean) => ARCPError} */
const error = (code, message, retryable) => new ARCPError({ code, message, retryable });
/** @param {string} message */
const invalid = (message) => error("INVALID_REQUEST", message);
/** @param {string} message */
const broken = (message) => error("INTERNAL_ERROR", message);
const aborted = () => error("ABORTED", "the wait was aborted");

function unavailable(message = "the runtime cannot be reached") {
  return error("UNAVAILABLE", message, true);
}

/**
 * A browser never says why a WebSocket was refused.
 * @param {Terms} terms
 */
function unreachable({ url, wasAdmitted }) {
  const page = globalThis.location?.origin;
  if (page === url.origin.replace("ws", "http")) return unavailable();
  const problem = `the runtime cannot be reached at ${url.origin}${url.pathname}`;
  const cause = `if it is up, its origins probably lack this page's: --origin ${page}`;
  return unavailable(page && !wasAdmitted ? `${problem}; ${cause}` : problem);
}

// Waiting

/**
 * Resolves after `ms`, or as soon as `signal` aborts.
 * @type {(ms: number, signal: AbortSignal) => Promise<void>}
 */
const sleep = (ms, signal) =>
  new Promise((resolve) => {
    if (signal.aborted) return resolve();
    const timer = setTimeout(done, ms);
    signal.addEventListener("abort", done);
    function done() {
      clearTimeout(timer);
      signal.removeEventListener("abort", done);
      resolve();
    }
  });

/** @type {(failures: number, signal: AbortSignal) => Promise<void>} */
const backOff = (failures, signal) =>
  sleep(Math.min(4000, 200 * 2 ** failures) * (0.5 + Math.random() / 2), signal);

/**
 * Settles as `promise` does, unless `signal` aborts or the seconds of `timeout` pass first.
 * @template T
 * @param {Promise<T>} promise
 * @param {{ signal?: AbortSignal, timeout?: number, late?: () => ARCPError }} bounds
 * @returns {Promise<T>}
 */
function bounded(promise, { signal, timeout = Infinity, late }) {
  return new Promise((resolve, reject) => {
    const abort = () => (tidy(), reject(aborted()));
    const ms = Math.min(timeout * 1000, LONGEST_TIMER);
    const timer = late && setTimeout(() => (tidy(), reject(late())), ms);
    function tidy() {
      clearTimeout(timer);
      signal?.removeEventListener("abort", abort);
    }
    promise.then(resolve, reject).finally(tidy);
    if (signal?.aborted) abort();
    else signal?.addEventListener("abort", abort);
  });
}

// JSON and bytes

/** @param {string} prefix */
function newId(prefix) {
  const bytes = crypto.getRandomValues(new Uint8Array(26));
  const digits = Array.from(bytes, (byte) => "0123456789ABCDEFGHJKMNPQRSTVWXYZ"[byte % 32]);
  return `${prefix}_${digits.join("")}`;
}

// A long number passes through `JSON` as a string with this start, which no other string has.
const MARK = newId("number");
const MARKED = new RegExp(`"${MARK}([\\d.e+-]+)"`, "g");
const PLAIN = new Set(["String", "Boolean", "Null", "Undefined", "Array", "Object"]);
const MAY_BE_LONG = /(?:^|[:,[\s])-?\d[\d.]{15}/;
const ESCAPE_QUOTE_OR_LONG = /\\.|"|-?\d[\d.eE+-]{15,}/g;

/** @type {(digits: string) => unknown} */
const numberOrBigInt = (digits) =>
  /^-?\d+$/.test(digits) && !Number.isSafeInteger(+digits) ? BigInt(digits) : +digits;

/**
 * `readLong` makes the value of each number that has more digits than a float is sure to keep.
 * @param {string} text
 * @returns {Wire}
 */
function decode(text, readLong = numberOrBigInt) {
  if (!MAY_BE_LONG.test(text)) return JSON.parse(text);
  let inString = false;
  const marked = text.replace(ESCAPE_QUOTE_OR_LONG, (found) => {
    if (found === '"') inString = !inString;
    return inString || found.length <= 2 ? found : `"${MARK}${found}"`;
  });
  return JSON.parse(marked, (_, value) =>
    typeof value === "string" && value.startsWith(MARK)
      ? readLong(value.slice(MARK.length))
      : value,
  );
}

/** @param {unknown} value */
const classOf = (value) => Object.prototype.toString.call(value).slice("[object ".length, -1);

/**
 * It refuses what `JSON.stringify` would silently turn into `null` or `{}`.
 * @param {object} payload
 */
function encode(payload) {
  /** @type {(this: Wire, key: string, value: Wire) => unknown} */
  const replacer = function (key, value) {
    const given = this[key]; // `value` has been through any `toJSON`.
    if (typeof given === "bigint") return MARK + given;
    // Written out, it would be an integer with digits that it never had.
    if (Number.isInteger(value) && !Number.isSafeInteger(value))
      return MARK + value.toExponential();
    if (given instanceof Uint8Array) return toBase64(given);
    if (typeof value === "string" && /** @type {Wire} */ (value).isWellFormed?.() === false)
      throw invalid(`"${key}" has half of a surrogate pair, as when an emoji is cut in two`);
    if (given instanceof Date && value === null) throw invalid(`"${key}" is an invalid Date`);
    if (typeof value === "number" ? Number.isFinite(value) : PLAIN.has(classOf(value)))
      return value;
    throw invalid(`"${key}" is ${described(value)}, which has no JSON form`);
  };
  try {
    return JSON.stringify(payload, replacer).replace(MARKED, "$1");
  } catch (failure) {
    throw failure instanceof ARCPError ? failure : invalid(`a value has no JSON form: ${failure}`);
  }
}

/**
 * @param {string} text
 * @returns {Uint8Array<ArrayBuffer>}
 */
function fromBase64(text) {
  const native = /** @type {any} */ (Uint8Array).fromBase64?.(text);
  if (native) return native;
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  return bytes;
}

/**
 * @param {Uint8Array} bytes
 * @returns {string}
 */
function toBase64(bytes) {
  const native = /** @type {any} */ (bytes).toBase64?.();
  if (native) return native;
  let binary = "";
  for (let start = 0; start < bytes.length; start += MOST_ARGUMENTS)
    binary += Reflect.apply(
      String.fromCharCode,
      null,
      bytes.subarray(start, start + MOST_ARGUMENTS),
    );
  return btoa(binary);
}

const ENCODER = new TextEncoder(); // Making one costs more than encoding a token.
/** @type {(text: string) => Uint8Array<ArrayBuffer>} */
const utf8 = (text) => ENCODER.encode(text);

/** @param {Wire} chunk */
const chunkBytes = ({ encoding, data }) => (encoding === "utf8" ? utf8(data) : fromBase64(data));

/** @param {Blob} blob */
async function bytesOf(blob) {
  try {
    return new Uint8Array(await blob.arrayBuffer());
  } catch (failure) {
    throw invalid(`the data cannot be read: ${failure}`);
  }
}

// Arguments

/** @typedef {[wanted: string, fits: (value: any) => boolean]} Rule */

/** @param {unknown} value */
const isText = (value) => typeof value === "string";
/** @param {unknown} value */
const isTexts = (value) => Array.isArray(value) && value.every(isText);
/** @type {(value: any, fits?: (item: unknown) => boolean) => boolean} */
const isRecord = (value, fits = () => true) =>
  classOf(value) === "Object" && Object.values(value).every(fits);

/** @satisfies {Record<string, Rule>} */
const A = {
  text: ["a string", isText],
  flag: ["true or false", (value) => typeof value === "boolean"],
  integer: ["an integer", Number.isSafeInteger],
  seconds: ["a number of seconds", (value) => Number.isFinite(value) && value >= 0],
  patience: ["a number of seconds", (value) => typeof value === "number" && value >= 0],
  limit: ["a number above 0", (value) => typeof value === "number" && value > 0],
  time: ["a Date or its ISO text", (value) => isText(value) || value?.getTime?.() >= 0],
  object: ["an object", (value) => isRecord(value)],
  labels: ["an object of strings", (value) => isRecord(value, isText)],
  lease: ["an object of lists of strings", (value) => isRecord(value, isTexts)],
  budget: [
    'like "USD:5" or { USD: 5 }',
    (value) =>
      isText(value) ||
      isTexts(value) ||
      isRecord(value, (amount) => isText(amount) || Number.isFinite(amount)),
  ],
  trace: [
    "32 hex digits or a traceparent",
    (value) =>
      isText(value) && /^(?:[\da-f]{32}|00-[\da-f]{32}-[\da-f]{16}-[\da-f]{2})$/i.test(value),
  ],
  statuses: ["a status or a list of them", (value) => isText(value) || isTexts(value)],
  url: ["a string or a URL", (value) => isText(value) || value instanceof URL],
  token: ["a string or a function", (value) => isText(value) || typeof value === "function"],
  callback: ["a function", (value) => typeof value === "function"],
  signal: ["an AbortSignal", (value) => value instanceof AbortSignal],
  data: [
    "a Blob, bytes or a string",
    (value) =>
      isText(value) ||
      value instanceof Blob ||
      value instanceof ArrayBuffer ||
      ArrayBuffer.isView(value),
  ],
  artifact: [
    "an artifact's reference or its URI",
    (value) => isText((value = value?.uri ?? value)) && /^arcp:\/\/artifacts\/\w+$/.test(value),
  ],
};

/**
 * It never shows a string, which may be a secret.
 * @param {unknown} value
 */
function described(value) {
  if (value == null || ["number", "boolean"].includes(typeof value)) return String(value);
  return `this ${classOf(value)}`;
}

/** @type {(name: string, value: unknown, rule: Rule) => void} */
const check = (name, value, [wanted, fits]) => {
  if (!fits(value)) throw invalid(`${name} must be ${wanted}, not ${described(value)}`);
};

/**
 * The options that are set. One that is `null` counts as left out.
 * @template {object} T
 * @param {string} call
 * @param {T | undefined} options
 * @param {Record<keyof T, Rule>} rules
 * @returns {T}
 */
function checked(call, options, rules) {
  check(`the options of ${call}`, options ?? {}, A.object);
  const given = Object.entries(options ?? {});
  for (const [name, value] of given) {
    if (!Object.hasOwn(rules, name))
      throw invalid(`${call} has no option "${name}"; it has ${Object.keys(rules).join(", ")}`);
    if (value != null) check(name, value, rules[/** @type {keyof T} */ (name)]);
  }
  return /** @type {T} */ (Object.fromEntries(given.filter(([, value]) => value != null)));
}

/** @type {(call: string, options?: Abortable) => AbortSignal | undefined} */
const signalOf = (call, options) => checked(call, options, { signal: A.signal }).signal;

/** @param {string | URL} [given] */
function socketUrl(given) {
  let url;
  try {
    url = given ? new URL(given, globalThis.location?.href) : new URL("arcp", import.meta.url);
  } catch {
    // It is refused below.
  }
  if (!url || !/^(http|ws)s?:$/.test(url.protocol))
    throw invalid("url must be the runtime's address, such as ws://127.0.0.1:7777/arcp");
  url.protocol = url.protocol.replace("http", "ws");
  if (url.pathname === "/") url.pathname = "/arcp";
  return url;
}

const PADDING = /^[\s\0\x1a\u200b]+|[\s\0\x1a\u200b]+$/g; // Editors and the clipboard add these.

/**
 * Without the line end, byte order mark or `Bearer ` that it was saved with.
 * @param {string} text
 */
const bareToken = (text) =>
  text
    .replace(PADDING, "")
    .replace(/^bearer\s/i, "")
    .replace(PADDING, "")
    .replaceAll("\r\n", "\n");

// The connection

/**
 * @typedef {object} Terms
 * @property {URL} url
 * @property {ConnectOptions["token"]} [token]
 * @property {number} [reconnect]
 * @property {number} [requestTimeout]
 * @property {string} [name] What the client calls itself.
 * @property {boolean} [chunks] Unless this is false, links bring streamed results too.
 * @property {(digits: string) => unknown} [readLong]
 * @property {boolean} [wasAdmitted] Whether an earlier link has been up.
 */

/**
 * @typedef {object} Addressing
 * @property {string} [jobId]
 * @property {string} [traceId]
 * @property {(reply: Wire) => unknown} [take] It gets the reply before the next frame is read.
 */

/** One ARCP v1.1 session on one WebSocket. */
class Link {
  /** @type {(frame: Wire) => void} */
  onJobFrame = () => {};
  /** @type {Wire} */
  welcome;
  /** @type {ARCPError | undefined} */
  failure;
  /** Whether it has carried a reply or an event, beyond what every new link does. */
  hasServed = false;

  #terms;
  #socket;
  #watchdog;
  #heard = true;
  #life = new AbortController();
  /** @type {Map<string, { resolve(reply: Wire): void, reject(failure: ARCPError): void }>} */
  #pending = new Map();
  /** @type {Promise<ARCPError>} */
  closed = new Promise((resolve) => {
    this.#life.signal.addEventListener("abort", () => resolve(this.#life.signal.reason));
  });

  /**
   * @param {Terms} terms
   * @param {string} token
   * @param {AbortSignal} signal It closes the link.
   */
  static async open(terms, token, signal) {
    if (signal.aborted) throw unavailable();
    const link = new Link(terms, token, signal);
    try {
      link.welcome = await link.#reply("hello");
      if (!NEEDED.every((name) => link.welcome.capabilities?.features?.includes(name)))
        throw invalid(`the runtime lacks one of the features ${NEEDED.join(", ")}`);
      return link;
    } catch (failure) {
      link.close();
      throw failure;
    }
  }

  /**
   * @param {Terms} terms
   * @param {string} token
   * @param {AbortSignal} signal
   */
  constructor(terms, token, signal) {
    const { url, name = "arcp-js", chunks = true, requestTimeout = REQUEST_TIMEOUT } = terms;
    this.#terms = { ...terms, requestTimeout };
    const features = chunks ? [...FEATURES, "result_chunk"] : FEATURES;
    token = bareToken(token);
    const hello = encode({
      client: { name, version: "1" },
      auth: token ? { scheme: "bearer", token } : { scheme: "none" },
      capabilities: { encodings: ["json"], features },
    });
    try {
      this.#socket = new WebSocket(url);
    } catch (failure) {
      throw invalid(`no WebSocket can be opened to ${url.origin}: ${failure}`);
    }
    const [socket, options] = [this.#socket, { signal: this.#life.signal }];
    let lost = () => unreachable(terms);
    const greet = () => {
      lost = unavailable;
      this.#send("session.hello", hello);
    };
    socket.addEventListener("open", greet, options);
    socket.addEventListener("message", ({ data }) => this.#receive(data), options);
    socket.addEventListener("close", ({ reason: why }) =>
      this.drop(why ? unavailable(why) : lost()),
    );
    // In Node, a socket that fails to open may have no `close` event.
    socket.addEventListener("error", () => this.drop(lost()));
    signal.addEventListener("abort", () => this.close(), options);
    globalThis.addEventListener?.("pagehide", () => this.close(), options);
    this.#watchdog = setInterval(() => this.#checkPulse(), Math.min(PULSE, requestTimeout * 1000));
  }

  /**
   * Resolves with the reply's payload. If the link is lost first, it rejects with `failure`.
   * @param {string} type
   * @param {string} payload
   * @param {Addressing} addressing
   */
  async request(type, payload, addressing = {}) {
    if (this.failure) throw this.failure;
    return this.#reply(this.#send(type, payload, addressing), addressing.take);
  }

  /** The runtime may forget the session at once. */
  close(failure = unavailable()) {
    if (this.welcome && !this.failure) this.#send("session.close", encode({ final: true }));
    this.drop(failure);
  }

  /**
   * With no goodbye, so that the runtime keeps the session's jobs for a while, whatever their ttl.
   * @param {ARCPError} failure
   */
  drop(failure) {
    if (this.failure) return;
    this.failure = failure;
    clearInterval(this.#watchdog);
    this.#life.abort(failure);
    this.#socket.close(1000);
    for (const { reject } of this.#pending.values()) reject(failure);
  }

  /**
   * @param {string} id
   * @param {Addressing["take"]} take
   * @returns {Promise<Wire>}
   */
  #reply(id, take = (reply) => reply) {
    const reply = new Promise((resolve, reject) => {
      this.#pending.set(id, { resolve: (payload) => resolve(take(payload)), reject });
    });
    const late = () => error("REQUEST_TIMEOUT", "the runtime did not answer in time", true);
    const timeout = this.#terms.requestTimeout;
    return bounded(reply, { timeout, late }).finally(() => this.#pending.delete(id));
  }

  /**
   * @param {string} type
   * @param {string} payload
   * @param {Addressing} addressing
   */
  #send(type, payload, { jobId, traceId } = {}) {
    const [id, session] = [newId("msg"), this.welcome?.session_id];
    const head = { arcp: "1.1", id, type, session_id: session, job_id: jobId, trace_id: traceId };
    const frame = `${JSON.stringify(head).slice(0, -1)},"payload":${payload}}`;
    const limit = this.welcome?.capabilities?.max_frame_size ?? Infinity;
    if (frame.length * 3 > limit && utf8(frame).length > limit)
      throw invalid(`the request is over the frame_size limit of ${limit} bytes; use an artifact`);
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(frame);
    return id;
  }

  /** @param {string} data */
  #receive(data) {
    this.#heard = true;
    try {
      this.#dispatch(decode(data, this.#terms.readLong), data.length);
    } catch (failure) {
      this.drop(unavailable(`the runtime sent a frame that cannot be read: ${failure}`));
    }
  }

  /**
   * @param {Wire} frame
   * @param {number} size
   */
  #dispatch(frame, size) {
    const { type, payload, event_seq: seq } = frame;
    if (seq !== undefined) {
      // Until its end is acknowledged, the runtime keeps a job past its ttl.
      if (seq % ACK_EVERY === 0 || type !== "job.event")
        this.#send("session.ack", encode({ last_processed_seq: seq }));
      this.hasServed = true;
      frame.size = size;
      return this.onJobFrame(frame);
    }
    if (type === "session.ping") {
      const pong = { ping_nonce: payload.nonce, received_at: new Date() };
      return void this.#send("session.pong", encode(pong));
    }
    const { request_id: requestId, ...reply } = payload;
    const id = this.welcome ? requestId : "hello";
    if (type !== "session.error") {
      if (requestId && type !== "job.subscribed") this.hasServed = true;
      this.#pending.get(id)?.resolve(reply);
    } else if (id) this.#pending.get(id)?.reject(new ARCPError(reply));
    else if (frame.job_id) this.onJobFrame(frame);
    else this.drop(unavailable(reply.message));
  }

  // It counts its own ticks, not the time: a background tab's timers run late.
  #checkPulse() {
    if (!this.#heard) return this.drop(unavailable("the runtime has gone silent"));
    this.#heard = false;
    if (this.welcome) this.#send("session.ping", encode({ nonce: "pulse", sent_at: new Date() }));
  }
}

/** One link after another, until it is closed, refused, or has kept a wait too long. */
class Line {
  /** Called when a link comes up, with nothing, and when one is lost or fails to open. */
  onLink = (/** @type {ARCPError | undefined} */ _failure) => {};
  /** @type {Wire} The latest link's. */
  welcome;
  /** @type {ARCPError | undefined} Why it has ended. */
  failure;

  #life = new AbortController();
  /** @type {Link | undefined} */
  #link;
  /** @type {Map<string, Tail>} Those of the jobs that have not ended. */
  #tails = new Map();
  /** @type {Set<() => void>} */
  #waits = new Set();
  #waited = 0; // For this many ms, something has waited in vain for a link that serves.
  #token = "";
  /** @type {Promise<string | undefined> | undefined} A token that is to replace an expired one. */
  #renewal;

  /** @param {Terms} terms */
  constructor(terms) {
    this.terms = { reconnect: 30, requestTimeout: REQUEST_TIMEOUT, chunks: true, ...terms };
  }

  /** The link, while it is up. */
  get link() {
    return this.#link?.failure ? undefined : this.#link;
  }

  /** Stays connected. Resolves with `failure`. */
  async run() {
    const { signal } = this.#life;
    let lost = unavailable();
    let timer;
    for (let failures = 0; !this.failure; await backOff(failures++, signal)) {
      try {
        const renewed = await this.#renewal;
        this.#renewal = undefined;
        this.#token = renewed ?? (await this.#fetchToken());
        const link = await Link.open(this.terms, this.#token, signal);
        const opened = performance.now();
        clearInterval(timer);
        this.#adopt(link);
        lost = await link.closed;
        timer = this.#countWaiting(() => lost);
        if (link.hasServed || performance.now() - opened > STEADY) failures = this.#waited = 0;
      } catch (failure) {
        lost = /** @type {ARCPError} */ (failure);
      }
      if (!lost.retryable || !this.terms.reconnect) this.end(lost);
      if (!this.failure) this.onLink(lost);
    }
    clearInterval(timer);
    return this.failure;
  }

  end(failure = unavailable("the session is closed")) {
    if (this.failure) return;
    this.failure = failure;
    this.#link?.close(failure);
    this.#life.abort();
    this.#tails.clear();
    for (const wake of [...this.#waits]) wake();
  }

  /**
   * Resolves when the line changes, or a function of `wakers` is called. Check again after it.
   * @param {AbortSignal} [signal]
   * @param {Set<() => void>} [wakers]
   * @returns {Promise<void>}
   */
  async wait(signal, wakers) {
    if (this.failure) throw this.failure;
    if (signal?.aborted) throw aborted();
    return new Promise((resolve) => {
      const wake = () => {
        for (const set of [this.#waits, wakers]) set?.delete(wake);
        signal?.removeEventListener("abort", wake);
        resolve();
      };
      for (const set of [this.#waits, wakers]) set?.add(wake);
      signal?.addEventListener("abort", wake);
    });
  }

  /**
   * A request that is sent again after a lost link, unless it is to go `once`. One that `insists`
   * is also sent again after a refusal that may pass.
   * @param {string} type
   * @param {object} payload
   * @param {Addressing & Abortable & { once?: boolean, insists?: boolean }} options
   * @returns {Promise<Wire>}
   */
  async call(type, payload, options = {}) {
    const { signal, once, insists } = options;
    let text = encode(payload);
    let [mayRenew, giveUpAt] = [true, Infinity];
    /** @type {string | undefined} The store that may have taken it already. */
    let inDoubt;
    for (let refusals = 0; ;) {
      while (!this.link) await this.wait(signal);
      if (signal?.aborted) throw aborted();
      const [link, isSubmit] = [this.link, type === "job.submit"];
      if (isSubmit && inDoubt && inDoubt !== link.welcome.store_id)
        throw unavailable("the runtime came back with another store; the job may have run");
      try {
        return await bounded(link.request(type, text, options), { signal });
      } catch (caught) {
        const failure = /** @type {ARCPError} */ (caught);
        const { code, message, retryable } = failure;
        if (code === "UNAUTHENTICATED" && mayRenew && (await this.#renew(link))) {
          mayRenew = false;
          continue;
        }
        // A failing store refuses only the repeat. Told so, a caller would send it anew.
        const mayPass = retryable && (insists || (inDoubt && code === "INTERNAL_ERROR"));
        if (once || this.failure || !(failure === link.failure || mayPass)) throw failure;
        if (performance.now() > giveUpAt) throw unavailable(`${type} is unconfirmed: ${message}`);
        giveUpAt = Math.min(giveUpAt, performance.now() + this.terms.reconnect * 1000);
        if (failure !== link.failure) await backOff(refusals++, this.#life.signal);
        else if (!inDoubt) {
          inDoubt = link.welcome.store_id;
          if (isSubmit) text = `{"resent":true,${text.slice(1)}`;
        }
      }
    }
  }

  /**
   * The tail of a job whose records after `position` this link brings, or the next is to ask for.
   * @param {string} id
   * @param {number} position
   * @param {ReadPage} [readPage]
   */
  follow(id, position, readPage) {
    readPage ??= (stretch, signal) =>
      this.call(`${VENDOR}read_log`, stretch, { jobId: id, signal, insists: true });
    const tail = this.#tails.get(id) ?? new Tail(this, position, readPage);
    this.#tails.set(id, tail);
    return tail;
  }

  /** @param {Link} link */
  #adopt(link) {
    [this.#link, this.welcome] = [link, link.welcome];
    this.terms.wasAdmitted = true;
    link.onJobFrame = (frame) => this.#deliver(frame);
    for (const [id, { position, ts }] of this.#tails) {
      const request = { job_id: id, after: position, after_ts: ts, reattach: true };
      link.request("job.subscribe", encode(request)).catch((failure) => {
        if (failure.retryable) link.drop(failure);
        else if (!link.failure)
          this.#deliver({ type: "session.error", job_id: id, payload: failure });
      });
    }
    for (const wake of [...this.#waits]) wake();
    if (!this.failure) this.onLink(undefined);
  }

  /** @param {Wire} frame */
  #deliver(frame) {
    this.#tails.get(frame.job_id)?.take(frame);
    if (frame.type !== "job.event") this.#tails.delete(frame.job_id);
  }

  /**
   * Ends the line once waits have lasted `reconnect` seconds. With none, it tries for ever.
   * @param {() => ARCPError} cause
   */
  #countWaiting(cause) {
    const { reconnect } = this.terms;
    if (reconnect === 0 || reconnect === Infinity) return undefined;
    let last = performance.now();
    return setInterval(() => {
      // The time for which a laptop slept does not count.
      const passed = Math.min(performance.now() - last, STEADY);
      last = performance.now();
      this.#waited = this.#waits.size ? this.#waited + passed : 0;
      if (this.#waited >= reconnect * 1000)
        this.end(unavailable(`no link within reconnect, ${reconnect} s: ${cause().message}`));
    }, 100);
  }

  async #fetchToken() {
    const { token = "", requestTimeout: timeout } = this.terms;
    /** @param {unknown} why */
    const failed = (why) => error("UNAUTHENTICATED", `the token function failed: ${why}`, true);
    const asking = (async () => (typeof token === "function" ? token() : token))();
    const value = await bounded(
      asking.catch((failure) => Promise.reject(failed(failure))),
      { signal: this.#life.signal, timeout, late: () => failed("it took too long") },
    );
    check("what the token function returns", value, A.text);
    return value;
  }

  /**
   * Whether there is another token, for which `link` has made way.
   * @param {Link} link
   */
  async #renew(link) {
    if (!link.failure && this.terms.reconnect) {
      // With the same token a new link would be refused, and the session's jobs lost with it.
      this.#renewal ??= this.#fetchToken().then(
        (token) => (token === this.#token ? undefined : token),
        () => undefined,
      );
      if (await this.#renewal) link.drop(unavailable("the token has expired"));
      else this.#renewal = undefined;
    }
    return Boolean(link.failure) && !this.failure;
  }
}

// Logs

/** @typedef {(stretch: object, signal?: AbortSignal) => Promise<Wire>} ReadPage */

/**
 * @typedef {object} Page
 * @property {[position: number, event: Wire, size?: number][]} events
 * @property {number} through
 * @property {Wire} [end]
 * @property {boolean} [isLive]
 */

/** The newest records of one job's log, for any number of readers. */
class Tail {
  /** @type {string | undefined} Of the event at `position`. It tells a restored log from this. */
  ts;
  /** @type {Wire} */
  end;

  #line;
  #readPage;
  #start; // It holds each event after this position.
  /** @type {Page["events"]} */
  #events = [];
  #size = 0;
  /** @type {ARCPError | undefined} */
  #failure;
  /** @type {Set<() => void>} */
  #readers = new Set();

  /**
   * @param {Line} line
   * @param {number} position
   * @param {ReadPage} readPage
   */
  constructor(line, position, readPage) {
    this.#line = line;
    this.#readPage = readPage;
    this.position = this.#start = position;
  }

  /** @param {Wire} frame */
  take({ type, pos, payload, size }) {
    if (type === "session.error") this.#failure = new ARCPError(payload);
    else {
      if (this.#line.terms.chunks && pos > this.position + 1) this.skipTo(pos - 1);
      if (type !== "job.event") this.end = payload;
      else if (pos > this.position) this.#keep(pos, payload, size);
    }
    this.#wake();
  }

  /**
   * Its readers fetch what lies up to there in pages.
   * @param {number} position
   */
  skipTo(position) {
    this.position = this.#start = position;
    [this.#events, this.#size, this.ts] = [[], 0, undefined];
    this.#wake();
  }

  /**
   * The log after a position, in pages, of which the last has the `end`.
   * @param {number} after
   * @param {Abortable & { kinds?: string[] }} options
   * @returns {AsyncGenerator<Page, void>}
   */
  async *read(after, { signal, kinds } = {}) {
    /** @type {string | undefined} */
    let ts;
    for (;;) {
      if (signal?.aborted) throw aborted();
      /** @type {Page} */
      const page =
        after < this.#start ? await this.#fetch(after, ts, kinds, signal) : this.#held(after);
      if (page.through > after || page.end) {
        const [position, last] = page.events.at(-1) ?? [];
        after = page.through;
        ts = position === after && last.kind !== HIDDEN ? last.ts : undefined;
        if (after === this.position) this.ts ??= ts;
        const events = page.events.filter(
          ([, { kind }]) => kinds?.includes(kind) ?? kind !== HIDDEN,
        );
        yield { ...page, events };
        if (page.end) return;
      } else if (this.#failure) throw this.#failure;
      else await this.#line.wait(signal, this.#readers);
    }
  }

  /**
   * @param {number} after
   * @returns {Page}
   */
  #held(after) {
    let index = this.#events.length;
    while (index && this.#events[index - 1][0] > after) index--;
    const through = Math.max(after, this.position);
    return { events: this.#events.slice(index), through, end: this.end, isLive: true };
  }

  /**
   * @param {number} after
   * @param {string | undefined} ts
   * @param {string[] | undefined} kinds
   * @param {AbortSignal | undefined} signal
   * @returns {Promise<Page>}
   */
  async #fetch(after, ts, kinds, signal) {
    if (this.#failure) throw this.#failure;
    const page = await this.#readPage({ after, after_ts: ts, kinds }, signal);
    if (page.through > after) return page;
    throw error("RESUME_WINDOW_EXPIRED", "the store has lost events of the job, as in a restore");
  }

  /**
   * @param {number} position
   * @param {Wire} event
   * @param {number} size
   */
  #keep(position, event, size) {
    if (this.#size > 2 * WINDOW) {
      let count = 0;
      while (this.#size > WINDOW) this.#size -= this.#events[count++][2] ?? 0;
      this.#start = this.#events.splice(0, count)[count - 1][0];
    }
    this.#events.push([position, event, size]);
    this.#size += size;
    [this.position, this.ts] = [position, event.kind === HIDDEN ? undefined : event.ts];
  }

  #wake() {
    for (const wake of [...this.#readers]) wake();
  }
}

/**
 * The bytes of a streamed result as they come. Returns the job's end, if that is a success.
 * @param {Tail} tail
 * @param {AbortSignal} [signal]
 * @returns {AsyncGenerator<Uint8Array<ArrayBuffer>, Wire>}
 */
async function* chunksOf(tail, signal) {
  let [size, end] = [0, tail.end];
  const isInline = () => end && !end.result_id && !end.code;
  for await (const page of isInline() ? [] : tail.read(0, { signal, kinds: ["result_chunk"] })) {
    for (const [, { body }] of page.events) {
      if (signal?.aborted) throw aborted();
      const bytes = chunkBytes(body);
      size += bytes.length;
      if (bytes.length) yield bytes;
    }
    end = page.end ?? tail.end;
    if (isInline()) break; // The rest of a long log has no chunk.
  }
  if (end.code) throw new ARCPError(end);
  if (size !== (end.result_size ?? 0))
    throw broken(`the streamed result is broken: ${size} bytes came of ${end.result_size}`);
  return end;
}

// What travels in pieces

/** @param {string} uri */
const artifactId = (uri) => uri.slice(uri.lastIndexOf("/") + 1);

/**
 * @param {Ask} ask
 * @param {Blob} blob
 * @param {PutOptions & { piece?: number }} options
 * @returns {Promise<ArtifactRef>}
 */
async function upload(ask, blob, { contentType, name, ttl, onProgress, signal, piece = PIECE }) {
  const id = newId("art");
  name ??= /** @type {File} */ (blob).name;
  const whole = { content_type: contentType ?? (blob.type || undefined), name, ttl_sec: ttl };
  for (let offset = 0; ; offset += piece) {
    const more = offset + piece < blob.size;
    const data = await bytesOf(blob.slice(offset, offset + piece));
    if (signal?.aborted) throw aborted();
    const request = { artifact_id: id, offset, data, more, ...(more ? {} : whole) };
    const { uri, sha256, size, content_type } = await ask(`${VENDOR}artifact.put`, request);
    onProgress?.(size, blob.size);
    if (!more) return { uri, sha256, size, content_type };
  }
}

/**
 * The whole as `blob`, with the other fields of its last piece.
 * @param {(offset: number) => Promise<Wire>} fetchPiece
 * @returns {Promise<Wire>}
 */
async function gather(fetchPiece) {
  const parts = [];
  for (let offset = 0; ;) {
    const { data = "", size = 0, ...about } = await fetchPiece(offset);
    const part = new Blob([fromBase64(data)]);
    parts.push(part);
    offset += part.size;
    if (offset >= size) return { ...about, blob: new Blob(parts) };
    if (!data) throw broken(`${offset} bytes came of ${size}`);
  }
}

/** @type {(ask: Ask, jobId: string) => Promise<Blob>} */
const downloadInput = async (ask, jobId) =>
  (await gather((offset) => ask(`${VENDOR}fetch_input`, { offset }, jobId))).blob;

/**
 * Its `blob`, `content_type` and any `name`.
 * @param {Ask} ask
 * @param {{ uri: string, sha256?: string }} ref
 */
async function download(ask, { uri, sha256 }) {
  const request = { artifact_id: artifactId(uri) };
  const found = await gather((offset) => ask(`${VENDOR}artifact.fetch`, { ...request, offset }));
  if (crypto.subtle && found.blob.size <= LARGEST_HASHED) {
    const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", await bytesOf(found.blob)));
    const hex = Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("");
    if (hex !== (sha256 ?? found.sha256)) throw broken("the file does not match its sha256");
  }
  return found;
}

// From the wire's forms to the public ones

const EVENT_FIELDS = new Map([
  ["log", ["level", "message"]],
  ["thought", ["text"]],
  ["tool_call", ["tool", "call_id", "args"]],
  ["tool_result", ["call_id", "result", "error"]],
  ["status", ["phase", "message"]],
  ["metric", ["name", "value", "unit", "dimensions"]],
  ["artifact_ref", ["uri", "content_type", "byte_size", "sha256", "name"]],
  ["delegate", ["agent", "delegate_id", "child_job_id", "input", "lease_request"]],
  ["progress", ["current", "total", "units", "message"]],
  ["result_chunk", ["result_id", "chunk_seq", "data", "encoding", "more"]],
  ["input_required", ["request_id", "prompt", "schema", "approvers"]],
  ["input_answered", ["request_id", "value", "by"]],
  ["input_withdrawn", ["request_id"]],
  ["message_received", ["value"]],
  ["text", ["text"]],
  ["rewind", ["keep"]],
]);
// A status of such a phase is an event of that kind, if it has the field that no agent can set.
const PHASES = new Map([
  ["input_required", "request_id"],
  ["input_answered", "request_id"],
  ["input_withdrawn", "request_id"],
  ["message_received", "message_id"],
  ["rewind", "keep"],
]);

/**
 * Those fields that it has, under names in camel case.
 * @param {Wire} source
 * @param {string[]} names
 * @returns {Wire}
 */
function picked(source, names) {
  const present = names.filter((name) => source[name] !== undefined);
  return Object.fromEntries(
    present.map((name) => [name.replace(/_(.)/g, (_, one) => one.toUpperCase()), source[name]]),
  );
}

/** @type {(event: Wire) => JobEvent} */
const toEvent = ({ kind, ts, body }) => {
  if (kind === `${VENDOR}text`) kind = "text";
  else if (kind === "status" && (PHASES.get(body.phase) ?? "") in body) kind = body.phase;
  if (kind === "input_required") body = { ...body, prompt: body.message ?? "" };
  else if (kind === "result_chunk") body = { ...body, data: chunkBytes(body) };
  const names = EVENT_FIELDS.get(kind);
  return { kind, ts: new Date(ts), ...(names ? picked(body, names) : { body }) };
};

/** @type {(agent: Wire) => AgentInfo} */
const toAgent = (agent) => ({
  needs: {},
  needsByVersion: {},
  ...picked(agent, ["name", "versions", "default", "description"]),
  ...picked(agent, ["input_schema", "output_schema", "needs", "needs_by_version"]),
});

/** @type {(job: Wire) => JobInfo} */
const toInfo = (job) => {
  /** @param {string} [text] */
  const time = (text) => (text ? new Date(text) : undefined);
  return {
    id: job.job_id,
    agent: job.agent,
    status: job.status,
    createdAt: new Date(job.created_at),
    startedAt: time(job.started_at),
    finishedAt: time(job.finished_at),
    error: job.error && new ARCPError(job.error),
    lease: job.lease ?? {},
    expiresAt: time(job.lease_constraints?.expires_at),
    budget: job.budget ?? {},
    principal: job.principal,
    parentId: job.parent_job_id,
    traceId: job.trace_id,
    attempt: job.attempt,
    children: job.children ?? [],
    questions: job.questions ?? [],
    waitingFor: job.waiting_for,
    messageSchema: job.waiting_for === "message" ? job.message_schema : undefined,
    labels: job.labels ?? {},
    spent: job.spent ?? {},
    approvers: job.approvers ?? {},
    startAt: time(job.start_at),
    rerunOf: job.rerun_of,
  };
};

// The public calls

/**
 * Opens a session. With no `url`, it is with the runtime that served this module.
 * @param {ConnectOptions} [options]
 * @returns {Promise<Session>}
 */
export async function connect(options) {
  const {
    url,
    maxResultSize = 256 * 2 ** 20,
    ...terms
  } = checked("connect", options, {
    url: A.url,
    token: A.token,
    reconnect: A.patience,
    requestTimeout: A.limit,
    maxResultSize: A.limit,
  });
  const line = new Line({ ...terms, url: socketUrl(url) });
  // Only a link that has once been up is worth trying for again.
  line.onLink = (failure) => void (failure && !line.welcome && line.end(failure));
  line.run();
  while (!line.welcome) await line.wait();
  return sessionOn(line, maxResultSize);
}

/**
 * @param {Line} line
 * @param {number} maxResultSize
 * @returns {Session}
 */
function sessionOn(line, maxResultSize) {
  return {
    get agents() {
      return (line.welcome.capabilities.agents ?? []).map(toAgent);
    },

    get principal() {
      return line.welcome.principal;
    },

    async submit(agent, input = null, options) {
      check("agent", agent, A.text);
      const { traceId, ...request } = submitFields(options);
      return start(line, { agent, input, ...request }, maxResultSize, traceId);
    },

    async subscribe(jobId, options) {
      check("jobId", jobId, A.text);
      const { history = true } = checked("subscribe", options, { history: A.flag });
      // The history comes in pages, which a browser takes in far quicker than single frames.
      /** @param {Wire} reply */
      const take = (reply) => {
        const tail = line.follow(reply.job_id, reply.after);
        return jobOn(line, reply, tail, history ? 0 : reply.after, maxResultSize);
      };
      return line.call("job.subscribe", { job_id: jobId }, { take });
    },

    async *jobs(options) {
      const { status, createdAfter, ...rest } = checked("jobs", options, {
        status: A.statuses,
        agent: A.text,
        createdAfter: A.time,
        labels: A.labels,
        principal: A.text,
        roots: A.flag,
      });
      const filter = { ...rest, status: status && [status].flat(), created_after: createdAfter };
      let cursor;
      do {
        const page = await line.call("session.list_jobs", { filter, limit: 200, cursor });
        yield* page.jobs.map(toInfo);
        cursor = page.next_cursor;
      } while (cursor);
    },

    async putArtifact(data, options) {
      check("data", data, A.data);
      const terms = checked("putArtifact", options, {
        contentType: A.text,
        name: A.text,
        ttl: A.seconds,
        onProgress: A.callback,
        signal: A.signal,
      });
      const type = isText(data) ? "text/plain; charset=utf-8" : "";
      const blob = data instanceof Blob ? data : new Blob([data], { type });
      const piece = Math.min(PIECE, Math.floor(line.welcome.capabilities.max_frame_size / 2));
      return upload(asker(line, terms.signal), blob, { ...terms, piece });
    },

    async fetchArtifact(ref, options) {
      check("ref", ref, A.artifact);
      const wanted = typeof ref === "string" ? { uri: ref } : ref;
      const found = await download(asker(line, signalOf("fetchArtifact", options)), wanted);
      const name = found.name ?? artifactId(wanted.uri);
      return new File([found.blob], name, { type: found.content_type });
    },

    async request(type, payload = {}, options) {
      check("type", type, A.text);
      check("payload", payload, A.object);
      const { jobId } = checked("request", options, { jobId: A.text });
      return line.call(type, payload, { jobId, once: true });
    },

    async close() {
      line.end();
    },
  };
}

/** @type {(line: Line, signal?: AbortSignal) => Ask} */
const asker = (line, signal) => (type, payload, jobId) =>
  line.call(type, payload, { jobId, signal });

/** @param {SubmitOptions} [options] */
function submitFields(options) {
  const given = checked("submit", options, {
    lease: A.lease,
    budget: A.budget,
    expiresIn: A.seconds,
    expiresAt: A.time,
    maxRuntime: A.seconds,
    ttl: A.seconds,
    priority: A.integer,
    labels: A.labels,
    startAt: A.time,
    delay: A.seconds,
    idempotencyKey: A.text,
    traceId: A.trace,
  });
  const { budget, expiresIn, expiresAt } = given;
  const lease = { ...given.lease };
  if ("expiresIn" in given && expiresAt) throw invalid("give expiresIn or expiresAt, not both");
  if ("delay" in given && given.startAt) throw invalid("give startAt or delay, not both");
  if (budget !== undefined) {
    if (lease["cost.budget"]) throw invalid("give budget or the lease's cost.budget, not both");
    lease["cost.budget"] = isRecord(budget)
      ? Object.entries(budget).map((pair) => pair.join(":"))
      : [/** @type {string | string[]} */ (budget)].flat();
  }
  const trace = given.traceId?.toLowerCase().split("-") ?? [];
  const expires = expiresIn !== undefined || expiresAt !== undefined;
  return {
    lease_request: lease,
    lease_constraints: expires ? { expires_in: expiresIn, expires_at: expiresAt } : undefined,
    max_runtime_sec: given.maxRuntime,
    ttl_sec: given.ttl,
    priority: given.priority,
    labels: given.labels,
    start_at: given.startAt,
    delay_sec: given.delay || undefined,
    idempotency_key: given.idempotencyKey,
    traceId: trace[1] ?? trace[0],
    parent_span_id: trace[2],
    sampled: trace[3] && parseInt(trace[3], 16) % 2 === 1,
  };
}

/**
 * @param {Line} line
 * @param {Wire} request
 * @param {number} maxResultSize
 * @param {string} [traceId]
 * @returns {Promise<Job<any>>}
 */
async function start(line, request, maxResultSize, traceId) {
  const key = request.idempotency_key ?? newId("key");
  const keyed = { ...request, idempotency_key: key, minted: key !== request.idempotency_key };
  /** @param {Wire} reply */
  const take = (reply) => jobOn(line, reply, line.follow(reply.job_id, 0), 0, maxResultSize);
  return line.call("job.submit", keyed, { traceId, take }).catch(failWithKey(key));
}

/**
 * Whatever ended a request, it may have been taken before. With its key a repeat is harmless.
 * @type {(key: string) => (failure: ARCPError) => never}
 */
const failWithKey = (key) => (failure) => {
  const details = { ...failure.details, idempotency_key: key };
  throw new ARCPError({ ...failure, message: failure.message, details });
};

/** @type {(ask: Ask, id: string) => Promise<Wire>} */
const listingOf = async (ask, id) =>
  (await ask("session.list_jobs", { filter: { job_id: id } })).jobs[0];

/** @type {(ask: Ask, id: string, principal: string) => Promise<Question[]>} */
const openQuestions = async (ask, id, principal) => {
  const job = await listingOf(ask, id);
  // A lost attempt's questions stand, but are listed only once the next one has come to them.
  const isListed =
    job.finished_at ||
    job.status === "input_required" ||
    (job.status === "running" && job.attempt === 1);
  const sought = new Set(job.questions);
  const kinds = ["required", "answered", "withdrawn"].map((phase) => `status.input_${phase}`);
  const [seen, open] = [new Set(), /** @type {Question[]} */ ([])];
  for (let through = job.log_length; through > 0 && (sought.size || !isListed);) {
    const page = await ask(`${VENDOR}read_log`, { before: through + 1, kinds, limit: 100 }, id);
    for (const [, record] of page.events.reverse()) {
      const [event, key] = [toEvent(record), record.body.request_id];
      const counts = isListed ? sought.delete(key) : !seen.has(key);
      seen.add(key);
      if (!counts || event.kind !== "input_required") continue;
      const mayAnswer = isListed
        ? (job.answerable ?? []).includes(key)
        : (event.approvers?.includes(principal) ?? true);
      open.unshift({ ...event, mayAnswer });
    }
    through = page.after;
  }
  return open;
};

/**
 * @param {Line} line
 * @param {Wire} opening The reply that accepted the job, or the subscription.
 * @param {Tail} tail
 * @param {number} after Its events begin after this position.
 * @param {number} maxResultSize
 * @returns {Job<any>}
 */
function jobOn(line, { job_id: id, agent }, tail, after, maxResultSize) {
  const ask = asker(line);
  return {
    id,
    agent,

    async *events(options) {
      const signal = signalOf("events", options);
      for await (const page of tail.read(after, { signal })) {
        for (const [, event] of page.events) {
          if (signal?.aborted) throw aborted();
          yield toEvent(event);
        }
      }
    },

    async result(options) {
      return resultOf(tail, maxResultSize, signalOf("result", options));
    },

    async *stream(options) {
      const { result_id: streamed, result = null } = yield* chunksOf(
        tail,
        signalOf("stream", options),
      );
      if (!streamed) yield utf8(isText(result) ? result : encode(result));
    },

    async info() {
      return toInfo(await listingOf(ask, id));
    },

    async questions() {
      return tail.end ? [] : openQuestions(ask, id, line.welcome.principal);
    },

    async answer(requestId, value = null) {
      check("requestId", requestId, A.text);
      await ask(`${VENDOR}answer`, { question_id: requestId, value }, id);
    },

    async send(value = null, options) {
      const key =
        checked("send", options, { idempotencyKey: A.text }).idempotencyKey ?? newId("msg");
      await ask(`${VENDOR}send`, { message_id: key, value }, id).catch(failWithKey(key));
    },

    async cancel(reason = "cancelled by the caller") {
      check("reason", reason, A.text);
      await ask("job.cancel", { reason }, id).catch((failure) => {
        if (failure.details.status !== "cancelled") throw failure;
      });
    },

    async input() {
      return decode(textOf(await bytesOf(await downloadInput(ask, id))) || "null");
    },

    async rerun(options) {
      const rules = { keepSteps: A.flag, idempotencyKey: A.text };
      const { keepSteps, idempotencyKey: key } = checked("rerun", options, rules);
      const request = { agent, rerun_of: id, keep_steps: keepSteps, idempotency_key: key };
      return start(line, request, maxResultSize);
    },

    async delete() {
      await ask(`${VENDOR}delete`, {}, id);
    },
  };
}

/** @param {Uint8Array} bytes */
const textOf = (bytes) => new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes);

/**
 * @param {Tail} tail
 * @param {number} limit
 * @param {AbortSignal} [signal]
 */
async function resultOf(tail, limit, signal) {
  if (tail.end?.code) throw new ARCPError(tail.end);
  const chunks = chunksOf(tail, signal);
  let [whole, size, next] = [new Uint8Array(), 0, await chunks.next()];
  for (; !next.done; next = await chunks.next()) {
    const needed = size + next.value.length;
    if (needed > limit)
      throw broken(`the result is over maxResultSize, ${limit} bytes; use job.stream()`);
    if (needed > whole.length) whole = grown(whole, Math.min(2 * needed, limit));
    whole.set(next.value, size);
    size = needed;
  }
  const { result = null, result_id: streamed, content_type: type = "" } = next.value;
  if (!streamed) return result;
  if (type !== "application/json" && !type.startsWith("text/")) return whole.slice(0, size);
  try {
    const text = textOf(whole.subarray(0, size));
    return type === "application/json" ? decode(text) : text;
  } catch (failure) {
    throw broken(`the result cannot be read as ${type}; use job.stream(): ${failure}`);
  }
}

/** @type {(bytes: Uint8Array, size: number) => Uint8Array<ArrayBuffer>} */
const grown = (bytes, size) => {
  try {
    const larger = new Uint8Array(size);
    larger.set(bytes);
    return larger;
  } catch (failure) {
    throw broken(`the result does not fit in memory; use job.stream(): ${failure}`);
  }
};

/** For the console, which comes with this very version. Any of it may change in any release. */
export const internals = {
  ...{ VENDOR, Line, Link, Tail, socketUrl, unavailable, sleep, backOff, newId },
  ...{ decode, encode, fromBase64, toBase64, bytesOf, chunkBytes, chunksOf },
  ...{ artifactId, upload, download, downloadInput },
};
