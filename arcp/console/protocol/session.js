// One ARCP v1.1 session on one WebSocket. It is never resumed: whoever needs more opens another.

import { parse } from "./json.js";

export const VENDOR = "x-vendor.arcp.";

const FEATURES = [
  ...["heartbeat", "ack", "list_jobs", "subscribe", "progress", "agent_versions"],
  ...["lease_expires_at", "cost.budget", "model.use"],
  ...["details", "control", "input", "artifacts", "schemas", "nodes", "positions"].map(
    (name) => VENDOR + name,
  ),
  ...["conversation", "teams"].map((name) => VENDOR + name),
];
const PATIENCE = 15000; // ms of silence after which a link counts as dead
const REQUEST_TIMEOUT = 30000;
const ACK_EVERY = 2000;

export class Failure extends Error {
  constructor({ code, message, retryable, details }) {
    super(message || code);
    this.code = details?.[`${VENDOR}code`] ?? code;
    this.retryable = Boolean(retryable);
  }
}

export function unavailable(message = "the runtime cannot be reached") {
  return new Failure({ code: "UNAVAILABLE", message, retryable: true });
}

export function newId(prefix) {
  const bytes = crypto.getRandomValues(new Uint8Array(26));
  const digits = Array.from(bytes, (byte) => "0123456789ABCDEFGHJKMNPQRSTVWXYZ"[byte % 32]);
  return `${prefix}_${digits.join("")}`;
}

export class Session {
  /** Called with each frame of a followed job. */
  onJobFrame = () => {};
  /** Resolves with the `Failure` that ended the session. */
  closed;
  welcome;

  #socket;
  #pending = new Map();
  #failure;
  #resolveClosed;
  #heard = true;
  #watchdog = setInterval(() => this.#checkPulse(), PATIENCE);
  #listeners = new AbortController();

  /** `signal` closes the session. Without `chunks` the runtime leaves streamed results out. */
  static async open({ url, token, signal, chunks = true }) {
    if (signal.aborted) throw unavailable();
    const session = new Session();
    session.welcome = await session.#connect(url, signal, {
      client: { name: "arcp-console", version: "1" },
      auth: token ? { scheme: "bearer", token } : { scheme: "none" },
      capabilities: {
        encodings: ["json"],
        features: chunks ? [...FEATURES, "result_chunk"] : FEATURES,
      },
    });
    return session;
  }

  async #connect(url, signal, hello) {
    this.closed = new Promise((resolve) => (this.#resolveClosed = resolve));
    const socket = (this.#socket = new WebSocket(url));
    const options = { signal: this.#listeners.signal };
    signal.addEventListener("abort", () => this.close(), options);
    addEventListener("pagehide", () => this.close(), options);
    socket.addEventListener("message", ({ data }) => this.#receive(data), options);
    socket.addEventListener("close", ({ reason }) => this.#end(unavailable(reason || undefined)));
    socket.addEventListener("open", () => this.#send("session.hello", hello), options);
    return new Promise((resolve, reject) => this.#pending.set("hello", { resolve, reject }));
  }

  /** Resolves with the reply's payload, or rejects with a `Failure`. */
  request(type, payload, jobId) {
    if (this.#failure) return Promise.reject(this.#failure);
    const id = this.#send(type, payload, jobId);
    const late = {
      code: "REQUEST_TIMEOUT",
      message: "the runtime did not answer in time",
      retryable: true,
    };
    const timer = setTimeout(() => this.#settle(id, "session.error", late), REQUEST_TIMEOUT);
    const reply = new Promise((resolve, reject) => this.#pending.set(id, { resolve, reject }));
    return reply.finally(() => clearTimeout(timer));
  }

  close() {
    this.#end(unavailable());
  }

  #send(type, payload, jobId) {
    const id = newId("msg");
    const envelope = { arcp: "1.1", id, type, session_id: this.welcome?.session_id, job_id: jobId };
    if (this.#socket.readyState === WebSocket.OPEN) {
      this.#socket.send(JSON.stringify({ ...envelope, payload }));
    }
    return id;
  }

  #receive(data) {
    const frame = parse(data);
    const { type, payload, event_seq: seq } = frame;
    this.#heard = true;
    if (seq !== undefined) {
      if (seq % ACK_EVERY === 0) this.#send("session.ack", { last_processed_seq: seq });
      this.onJobFrame(frame);
    } else if (type === "session.ping") {
      this.#send("session.pong", { ping_nonce: payload.nonce, received_at: new Date() });
    } else {
      const { request_id: id, ...reply } = payload;
      this.#settle(this.#pending.has("hello") ? "hello" : id, type, reply);
    }
  }

  #settle(id, type, payload) {
    const waiter = this.#pending.get(id);
    const failure = type === "session.error" && new Failure(payload);
    if (failure && (!id || id === "hello")) return this.#end(failure);
    this.#pending.delete(id);
    if (failure) waiter?.reject(failure);
    else waiter?.resolve(payload);
  }

  // Counts its own ticks, not the time: a background tab's timers run late.
  #checkPulse() {
    if (!this.#heard) return this.#end(unavailable("the runtime has gone silent"));
    this.#heard = false;
    if (this.welcome) this.#send("session.ping", { nonce: "pulse", sent_at: new Date() });
  }

  #end(failure) {
    if (this.#failure) return;
    this.#failure = failure;
    clearInterval(this.#watchdog);
    this.#listeners.abort();
    if (this.welcome) this.#send("session.close", { final: true });
    if (this.#socket.readyState === WebSocket.CONNECTING) {
      // Closing now would log an error in the browser.
      this.#socket.addEventListener("open", () => this.#socket.close());
    } else this.#socket.close(1000);
    for (const { reject } of this.#pending.values()) reject(failure);
    this.#pending.clear();
    this.#resolveClosed(failure);
  }
}
