// What an agent did between two things that it said: calls, costs, thoughts and log lines.

import { isObject, plain, pretty } from "../protocol/json.js";
import { h, reconcile, update } from "../ui/dom.js";
import * as format from "../ui/format.js";
import * as money from "../ui/money.js";
import * as route from "../ui/route.js";
import { isCost } from "./calls.js";
import { labelOf, textOf, toneOf } from "./lines.js";

const FEW = 8; // This many of a group's last lines show at first.
const STEP = 100;
const LINE = 300; // characters
const LONGEST_DETAIL = 100_000;

function argumentsOf({ args }) {
  if (!isObject(args)) return args == null ? "" : plain(args);
  const pairs = Object.entries(args);
  if (pairs.length === 1 && "target" in args) return plain(args.target);
  return pairs.map(([name, value]) => `${name}=${JSON.stringify(value)}`).join(", ");
}

function callLine(call, isOver) {
  const { outcome, body, costs } = call;
  const detail = () =>
    pretty({ arguments: body.args, result: outcome?.body.result, error: outcome?.body.error });
  const unanswered = isOver ? "no result" : "running…";
  const tone = outcome?.body.error ? "error" : call.model ? "model" : "tool_call";
  const model = outcome?.model ?? call.model;
  if (model) return { label: "model", tone, ...model, detail };
  const took = outcome ? format.duration(Date.parse(outcome.ts) - Date.parse(call.ts)) : unanswered;
  const text = format.phrases(
    `${body.tool} ${format.shortened(argumentsOf(body), LINE)}`,
    outcome?.body.error?.message,
  );
  return { label: "tool", tone, text, note: format.phrases(money.listed(costs), took), detail };
}

function lineOf(event, isOver) {
  const { kind, body } = event;
  if (kind === "tool_call") return callLine(event, isOver);
  const line = { label: labelOf(event), tone: toneOf(event), text: textOf(event) };
  if (isCost(event) && !event.model) {
    return {
      ...line,
      label: "cost",
      text: `${money.shown(body.value)} ${body.unit ?? ""}`,
      detail: () => pretty(body),
    };
  }
  const child = kind === "delegate" && body.child_job_id;
  const detail = () => (["log", "thought"].includes(kind) ? line.text : pretty(body));
  return { ...line, detail, child, label: child ? "child" : line.label };
}

function paintLine(element, event, isOver) {
  const [summary, body] = element.children;
  const { label, tone, text, note, child, detail } = lineOf(event, isOver);
  const shown = text.slice(0, 2 * LINE);
  element.dataset.tone = tone;
  update(summary, [label, shown, note], () => [
    h("span.kind", {}, label),
    h("span.text", {}, shown),
    note && h("span.muted", {}, note),
  ]);
  update(
    body,
    element.open && [event.outcome?.position],
    () =>
      element.open && [
        h("time.muted", { datetime: event.ts }, format.clock(event.ts)),
        child && h("a.link", route.toJob(child), `Open job ${format.shortId(child)}`),
        h("pre", { tabindex: 0 }, format.shortened(detail(), LONGEST_DETAIL)),
      ],
  );
}

export function workView(group) {
  let [limit, isOver] = [FEW, false];
  const lines = h("div");
  const onclick = () => {
    limit += STEP;
    paint();
  };
  const more = h("button.quiet.earlier", { onclick });

  function paint(job) {
    isOver ||= Boolean(job?.finished_at);
    const shown = new Map(group.events.slice(-limit).map((event) => [event.position, event]));
    const earlier = group.events.length - shown.size + (group.dropped ?? 0);
    const problems =
      group.problems > 0 && `${format.count(group.problems, "warning")} or worse in all`;
    [more.hidden, more.disabled] = [!earlier, shown.size === group.events.length];
    update(more, format.phrases(format.count(earlier, "earlier event"), problems));
    const create = (position) => {
      const event = shown.get(position);
      const ontoggle = () => paintLine(line, event, isOver);
      const line = h("details.line", { ontoggle }, h("summary"), h("div.line-detail"));
      return line;
    };
    reconcile(lines, [...shown.keys()], create).forEach((line) =>
      paintLine(line, shown.get(Number(line.dataset.key)), isOver),
    );
  }

  return { element: h("div.work", {}, more, lines), paint };
}
