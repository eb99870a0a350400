// Small parts that several views share.

import { h, update } from "./dom.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 0 0 0-12.5";
const ICONS = {
  pending: `${RING}M8 4.75V8l2 1.5`,
  running: "M8 1.75a6.25 6.25 0 1 0 6.25 6.25",
  input_required: `${RING}M6.25 6.5a1.75 1.75 0 1 1 2.5 1.6C8.2 8.4 8 8.6 8 9M8 11.2v.1`,
  success: `${RING}M5.4 8.2l1.8 1.8 3.4-3.8`,
  error: `${RING}M6 6l4 4M10 6l-4 4`,
  cancelled: `${RING}M3.7 12.3l8.6-8.6`,
  timed_out: `${RING}M8 4.75V8l2 1.5`,
  download: "M8 2.5v8M4.75 7.5 8 10.75l3.25-3.25M3 13.5h10",
  plus: "M8 3v10M3 8h10",
  theme: "M13.75 9.6A6 6 0 1 1 6.4 2.25a5.2 5.2 0 0 0 7.35 7.35z",
};
const STATUSES = {
  pending: "Queued",
  running: "Running",
  input_required: "Needs input",
  success: "Succeeded",
  error: "Failed",
  cancelled: "Cancelled",
  timed_out: "Timed out",
};

export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) =>
    document.createElementNS("http://www.w3.org/2000/svg", tag),
  );
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.setAttribute("class", `icon icon-${name}`);
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", ICONS[name]);
  svg.append(path);
  return svg;
}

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

/** `fraction` is null where the whole is unknown. */
export function gauge(role, label, fraction, tone) {
  const percent = fraction === null ? null : Math.max(0, Math.min(100, fraction * 100));
  const fill = h("div");
  if (percent !== null) fill.style.width = `${percent}%`;
  const value = percent === null ? null : Math.round(percent);
  return h(
    "div.gauge",
    { role, "aria-label": label, "aria-valuenow": value, "data-tone": tone },
    fill,
  );
}

/** A titled box, with `body` to fill and `tools` beside the title. */
export function card(title) {
  const body = h("div.card-body");
  const tools = h("div.tools");
  const header = h("header", {}, h("h3", {}, title), tools);
  return { element: h("section.card", { "aria-label": title }, header, body), body, tools };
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

export function problemLine() {
  return h("p.problem", { role: "alert" });
}

/** For a poll: the shell's banner already reports a lost link. */
export function reportPolled(problem, failure) {
  update(problem, failure && failure.code !== "UNAVAILABLE" ? failure.message : "");
}

/** A handler that runs `work` once at a time, and shows in `problem` why it failed. */
export function action(problem, work) {
  let busy = false;
  return async (event) => {
    event.preventDefault();
    if (busy) return;
    const control = event.currentTarget;
    control.ariaBusy = busy = true;
    update(problem, "");
    try {
      await work(event);
    } catch (failure) {
      update(problem, failure.message);
    } finally {
      control.ariaBusy = busy = false;
    }
  };
}

/** The entries of a `dl`, for those of `values` that are present. */
export function facts(values) {
  return Object.entries(values).map(
    ([name, value]) => value && h("div", {}, h("dt", {}, name), h("dd", {}, value)),
  );
}
