// Small parts that several views share.

import { isObject, parse, plain } from "../protocol/json.js";
import { h, update } from "./dom.js";
import * as format from "./format.js";
import { icon } from "./icons.js";
import * as route from "./route.js";

export const STATUSES = {
  pending: "Queued",
  running: "Running",
  input_required: "Needs input",
  success: "Succeeded",
  error: "Failed",
  cancelled: "Cancelled",
  timed_out: "Timed out",
};

export function statusMark(status) {
  const name = STATUSES[status];
  return h(
    "span.mark",
    { "data-status": status, role: "img", "aria-label": name, title: name },
    icon(status),
  );
}

export function statusPill(status) {
  return h("span.pill", { "data-status": status }, icon(status), STATUSES[status]);
}

export function agentName(agent) {
  const [name, version] = agent.split("@");
  return h("span.agent", {}, name, version && h("span.version", {}, `@${version}`));
}

export const labelsOf = (job) => Object.entries(job.labels ?? {}).map((pair) => pair.join("="));

/** Each leads to the jobs that have it. */
export function labelLinks(job) {
  const link = (label) => h("a.tag", { href: route.link("jobs", null, { label }) }, label);
  return job.labels && h("span.tags", {}, labelsOf(job).map(link));
}

/** A few words that tell a job from others of its agent. */
export function gist(job) {
  const input = parse(job.input_preview ?? "null") ?? "";
  const words = isObject(input)
    ? Object.entries(input).map(([key, one]) => `${key}: ${plain(one)}`)
    : [plain(input)];
  return format.phrases(words.join(", "), ...labelsOf(job));
}

/** `fraction` is null where the whole is unknown. */
export function gauge(role, label, fraction, tone) {
  const part = fraction === null ? null : Math.max(0, Math.min(1, fraction));
  const fill = h("div");
  if (part !== null) fill.style.width = `${part * 100}%`;
  const value = part === null ? null : format.percent(part);
  return h(
    "div.gauge",
    { role, "aria-label": label, "aria-valuenow": value, "data-tone": tone },
    fill,
  );
}

/** For a gauge of money, of which this fraction remains. */
export function toneOfRemainder(fraction) {
  return fraction <= 0 ? "error" : fraction < 0.2 ? "input_required" : "success";
}

/** A titled box, with `body` to fill and `tools` beside the title. */
export function card(title) {
  const body = h("div.card-body");
  const tools = h("div.tools");
  const header = h("header", {}, h("h3", {}, title), tools);
  return { element: h("section.card", { "aria-label": title }, header, body), body, tools };
}

export function pageHeader(title, lead, tools) {
  return h("header.page-header", {}, h("div", {}, h("h2", {}, title), lead), tools);
}

/** It stands in for a view that cannot be shown. */
export function dead(title, why) {
  return h("div.empty", { role: "alert" }, h("h2", {}, title), format.sentence(why));
}

export function grantRow([namespace, patterns]) {
  const tags = patterns.map((one) => h("code", {}, one));
  return h("div.grant", {}, h("span", {}, namespace), h("div.tags", {}, tags));
}

export function labelled(label, control, hint) {
  return h(
    "label.field",
    {},
    h("span.label", {}, label),
    control,
    hint && h("span.hint", {}, hint),
  );
}

export function options(pairs) {
  return pairs.map(([value, label]) => h("option", { value }, label));
}

/** Make `select` offer `pairs` and show `value`, which a link may have given. */
export function offer(select, pairs, value, name = value) {
  const all = pairs.some(([one]) => one === value) ? pairs : [...pairs, [value, name]];
  update(select, all, () => options(all));
  if (select.value !== value) select.value = value;
}

/** The entries of a `dl`, for those of `values` that are present. */
export function facts(values) {
  return Object.entries(values).map(
    ([name, value]) => value && h("div", {}, h("dt", {}, name), h("dd", {}, value)),
  );
}
