// The types of client.js. Keep this file beside it. Durations are seconds.

/** Opens a session. With no `url`, it is with the runtime that served client.js. */
export function connect(options?: ConnectOptions): Promise<Session>;

/** What every refused call and every failed job rejects with. */
export class ARCPError extends Error {
  private constructor();
  code: string;
  retryable: boolean;
  details: Record<string, unknown>;
}

export type ConnectOptions = {
  url?: string | URL;
  /** A function is asked at each connection, and when the runtime finds the token expired. */
  token?: string | (() => string | Promise<string>);
  /** How long a wait outlasts a lost link: 30 by default, `Infinity`, or 0 for not at all. */
  reconnect?: number;
  /** The wait for each reply, not for a job. The default is 30. */
  requestTimeout?: number;
  /** The most bytes that `result()` gathers. The default is 256 MiB. */
  maxResultSize?: number;
};

export type Session = {
  /** Those that the caller may run, as of the latest connection. */
  readonly agents: AgentInfo[];
  readonly principal: string;
  /** Resolves once the job is accepted. `agent` is `name` or `name@version`. */
  submit<Result = unknown>(
    agent: string,
    input?: unknown,
    options?: SubmitOptions,
  ): Promise<Job<Result>>;
  /** A job that runs or has ended. Without `history`, its events start from now. */
  subscribe<Result = unknown>(jobId: string, options?: { history?: boolean }): Promise<Job<Result>>;
  /** The jobs that the caller may see, newest first. */
  jobs(filter?: JobFilter): AsyncGenerator<JobInfo, void>;
  putArtifact(data: Blob | BufferSource | string, options?: PutOptions): Promise<ArtifactRef>;
  fetchArtifact(ref: string | { uri: string }, options?: Abortable): Promise<File>;
  /** Sends any request of the protocol once, and resolves with the payload of its reply. */
  request(type: string, payload?: object, options?: { jobId?: string }): Promise<unknown>;
  /** Ends the session and its waits. Its jobs run on. */
  close(): Promise<void>;
};

export type Job<Result = unknown> = {
  readonly id: string;
  readonly agent: string;
  /** The events from the first, until the job ends in any way. */
  events(options?: Abortable): AsyncGenerator<JobEvent, void>;
  /** A streamed result is a value if it is JSON, a string if it is text, or else a `Uint8Array`. */
  result(options?: Abortable): Promise<Result>;
  /** The result's bytes as they come. It throws if the job fails. */
  stream(options?: Abortable): AsyncGenerator<Uint8Array<ArrayBuffer>, void>;
  info(): Promise<JobInfo>;
  /** Those that are open now, oldest first. `events()` also has those that have closed. */
  questions(): Promise<Question[]>;
  /** A value of the wrong type is refused, and leaves the question open. */
  answer(requestId: string, value: unknown): Promise<void>;
  /** Puts a message in the job's inbox. The job takes each key once. */
  send(value: unknown, options?: { idempotencyKey?: string }): Promise<void>;
  cancel(reason?: string): Promise<void>;
  input(): Promise<unknown>;
  rerun(options?: { keepSteps?: boolean; idempotencyKey?: string }): Promise<Job<Result>>;
  delete(): Promise<void>;
};

export type Question = Extract<JobEvent, { kind: "input_required" }> & { mayAnswer: boolean };

/** An abort ends the wait with the code `ABORTED`, and leaves the job alone. */
export type Abortable = { signal?: AbortSignal };

export type Lease = Record<string, string[]>;

export type SubmitOptions = {
  lease?: Lease;
  /** `"USD:5"`, a list of those, or `{ USD: 5 }`. */
  budget?: string | string[] | Record<string, number | string>;
  expiresIn?: number;
  expiresAt?: Date | string;
  maxRuntime?: number;
  ttl?: number;
  priority?: number;
  labels?: Record<string, string>;
  startAt?: Date | string;
  delay?: number;
  idempotencyKey?: string;
  /** 32 hex digits, or a `traceparent`. */
  traceId?: string;
};

export type JobFilter = {
  status?: Status | Status[];
  agent?: string;
  createdAfter?: Date | string;
  labels?: Record<string, string>;
  principal?: string;
  roots?: boolean;
};

export type PutOptions = {
  contentType?: string;
  name?: string;
  ttl?: number;
  onProgress?: (stored: number, total: number) => void;
  signal?: AbortSignal;
};

/** As it stands in an input or a result, and so with the names that the agent has. */
export type ArtifactRef = { uri: string; sha256?: string; size?: number; content_type?: string };

export type Status =
  "pending" | "running" | "input_required" | "success" | "error" | "cancelled" | "timed_out";

export type AgentInfo = {
  name: string;
  versions: string[];
  default?: string;
  description?: string;
  inputSchema?: Record<string, unknown>;
  outputSchema?: Record<string, unknown>;
  needs: Lease;
  needsByVersion: Record<string, Lease>;
};

export type JobInfo = {
  id: string;
  agent: string;
  status: Status;
  createdAt: Date;
  startedAt?: Date;
  finishedAt?: Date;
  error?: ARCPError;
  lease: Lease;
  expiresAt?: Date;
  /** What remains, as exact text by currency. */
  budget: Record<string, string>;
  principal: string;
  parentId?: string;
  traceId?: string;
  attempt?: number;
  children: string[];
  /** The `requestId` of each open question. */
  questions: string[];
  waitingFor?: "answer" | "message" | "timer" | "child";
  messageSchema?: Record<string, unknown>;
  labels: Record<string, string>;
  spent: Record<string, string>;
  approvers: Record<string, string[]>;
  startAt?: Date;
  rerunOf?: string;
};

/** After a `rewind`, only the first `keep` code points of all the `text` so far stand. */
export type JobEvent = { ts: Date } & (
  | { kind: "log"; level: string; message: string }
  | { kind: "thought"; text: string }
  | { kind: "tool_call"; tool: string; callId: string; args?: unknown }
  | { kind: "tool_result"; callId: string; result?: unknown; error?: unknown }
  | { kind: "status"; phase: string; message?: string }
  | {
      kind: "metric";
      name: string;
      value: number | bigint;
      unit?: string;
      dimensions?: Record<string, unknown>;
    }
  | {
      kind: "artifact_ref";
      uri: string;
      contentType: string;
      byteSize?: number;
      sha256?: string;
      name?: string;
    }
  | {
      kind: "delegate";
      agent: string;
      delegateId?: string;
      childJobId?: string;
      input?: unknown;
      leaseRequest?: Lease;
    }
  | { kind: "progress"; current: number; total?: number; units?: string; message?: string }
  | {
      kind: "result_chunk";
      resultId: string;
      chunkSeq: number;
      data: Uint8Array<ArrayBuffer>;
      encoding: string;
      more: boolean;
    }
  | {
      kind: "input_required";
      requestId: string;
      prompt: string;
      schema?: Record<string, unknown>;
      approvers?: string[];
    }
  | { kind: "input_answered"; requestId: string; value?: unknown; by?: string }
  | { kind: "input_withdrawn"; requestId: string }
  | { kind: "message_received"; value?: unknown }
  | { kind: "text"; text: string }
  | { kind: "rewind"; keep: number }
  | { kind: `x-vendor.${string}`; body: unknown }
);
