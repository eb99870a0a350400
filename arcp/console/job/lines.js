// An event as one line: its label, its text and its tone.

import { plain } from "../protocol/json.js";
import * as format from "../ui/format.js";
import * as money from "../ui/money.js";

export const ANY_VENDOR = "x-vendor.";

const words = (...parts) =>
  parts
    .filter((part) => part != null && part !== "")
    .map(plain)
    .join(" ");
const TEXTS = new Map(
  Object.entries({
    log: (body) => body.message,
    thought: (body) => body.text,
    status: (body) => {
      const value = "value" in body && plain(body.value);
      return format.phrases(
        !body.request_id && !body.message_id && body.phase,
        body.message,
        value,
      );
    },
    progress: (body) => format.phrases(progressText(body), body.message),
    metric: (body) => {
      const value = body.name.startsWith("cost.") ? money.shown(body.value) : body.value;
      return words(body.name, value, body.unit, body.dimensions);
    },
    tool_call: (body) => words(body.tool, body.args),
    tool_result: (body) => (body.error ? words(body.error.code, body.error.message) : body.result),
    delegate: (body) => words(body.agent, body.input),
    artifact_ref: (body) =>
      words(body.name, body.content_type, format.bytes(body.byte_size), body.uri),
  }),
);
const LABELS = new Map([
  ["tool_call", "call"],
  ["tool_result", "return"],
  ["artifact_ref", "artifact"],
]);

export function progressText({ current, total, units }) {
  return words(format.number(current), total != null ? `of ${format.number(total)}` : "", units);
}

export function textOf(event) {
  // The label has no room for a vendor's kind.
  return (event.text ??= TEXTS.has(event.kind)
    ? plain(TEXTS.get(event.kind)(event.body))
    : words(event.kind, event.body));
}

export function labelOf({ kind, body, model }) {
  if (model) return "model";
  if (kind === "log") return body.level;
  if (kind.startsWith(ANY_VENDOR)) return "vendor";
  if (kind === "status" && body.phase === "input_withdrawn") return "closed";
  if (kind === "status" && body.phase === "input_answered") return "answer";
  if (kind === "status" && body.message_id) return "message";
  return kind === "status" && body.request_id ? "question" : (LABELS.get(kind) ?? kind);
}

export function toneOf({ kind, body, model }) {
  if (kind === "tool_result" && body.error) return "error";
  if (model) return "model";
  if (kind === "status" && body.request_id) return "question";
  if (kind !== "log") return kind;
  return ["error", "critical"].includes(body.level)
    ? "error"
    : body.level === "warn"
      ? "warn"
      : kind;
}

export const isProblem = (event) => ["warn", "error"].includes(toneOf(event));
