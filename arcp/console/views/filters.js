// The list's filters, which live in the link. One that makes no sense is an error.

import { h, setAttribute, update } from "../ui/dom.js";
import * as format from "../ui/format.js";
import { icon } from "../ui/icons.js";
import * as route from "../ui/route.js";
import { STATUSES, offer } from "../ui/widgets.js";

const GROUPS = new Map([
  ["", { label: "All" }],
  ["active", { label: "Active", statuses: ["pending", "running", "input_required"] }],
  ["input", { label: "Needs input", statuses: ["input_required"] }],
  ["succeeded", { label: "Succeeded", statuses: ["success"] }],
  ["failed", { label: "Failed", statuses: ["error", "timed_out"] }],
  ["cancelled", { label: "Cancelled", statuses: ["cancelled"] }],
]);
const PERIODS = [
  ["", "Any time"],
  ["300", "Last 5 minutes"],
  ["3600", "Last hour"],
  ["86400", "Last 24 hours"],
  ["604800", "Last 7 days"],
];
const OF_A_JOB = ["tab", "find", "kind"];

function setFilter(name, value) {
  route.go(route.changed({ [name]: value, page: "", cursor: "" }));
}

function statusesOf(name) {
  if (GROUPS.has(name)) return GROUPS.get(name).statuses ?? [];
  if (Object.hasOwn(STATUSES, name)) return [name];
  const known = new Set([...GROUPS.keys(), ...Object.keys(STATUSES)].filter(Boolean));
  throw new Error(`the link's status, “${name}”, is not ${format.anyOf(known)}`);
}

function labelsOf(texts) {
  const pairs = texts.map((text) => /^([^=]+)=(.*)$/s.exec(text)?.slice(1) ?? text);
  const wrong = pairs.find((pair) => typeof pair === "string");
  if (wrong !== undefined) throw new Error(`a label looks like order=A-17, not “${wrong}”`);
  if (new Set(pairs.map(([key]) => key)).size < pairs.length) {
    throw new Error("a job has one value for each label, so no job has all of these");
  }
  return Object.fromEntries(pairs);
}

/** The filter of a listing. It throws what is wrong with the link. */
export function wireFilter(options, now) {
  const unknown = [...options.keys()].find(
    (key) => ![...route.LIST_OPTIONS, ...OF_A_JOB].includes(key),
  );
  if (unknown !== undefined) throw new Error(`the link has “${unknown}”, which is no filter`);
  const [since, roots] = [options.get("since"), options.get("roots")];
  if (since && !/^\d{1,9}$/.test(since))
    throw new Error(`the link's since, “${since}”, is no number of seconds`);
  if (roots && !["1", "true"].includes(roots))
    throw new Error(`the link's roots is 1 or left out, not “${roots}”`);
  const statuses = options
    .getAll("status")
    .flatMap((names) => names.split(","))
    .flatMap(statusesOf);
  return {
    status: statuses.length ? statuses : undefined,
    agent: options.get("agent") || undefined,
    created_after: since ? new Date(now - since * 1000) : undefined,
    labels: labelsOf(options.getAll("label")),
    principal: options.get("principal") || undefined,
    roots: Boolean(roots),
  };
}

export function filtersView(client) {
  const chips = new Map(
    Array.from(GROUPS, ([key, { label }]) => [
      key,
      h("button.chip", { onclick: () => setFilter("status", key) }, label),
    ]),
  );
  const select = (name, label) =>
    h("select", { "aria-label": label, onchange: ({ target }) => setFilter(name, target.value) });
  const [agent, period] = [select("agent", "Filter by agent"), select("since", "Filter by time")];
  const roots = h("input", {
    type: "checkbox",
    onchange: () => setFilter("roots", roots.checked && "1"),
  });
  const words = h("input", {
    "aria-label": "Filter by label or owner",
    placeholder: "key=value or owner",
    autocapitalize: "off",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    const [, key, value] = /^\s*([^=]*?)\s*(?:=\s*(.*?)\s*)?$/s.exec(words.value);
    const others = route
      .current()
      .options.getAll("label")
      .filter((one) => !one.startsWith(`${key}=`));
    if (value === undefined) setFilter("principal", key);
    else setFilter("label", [...others, `${key}=${value}`]);
    words.value = "";
  };
  const chosen = h("div.tags.chosen-filters");
  const removable = ([name, value], all) => {
    const onclick = () => {
      setFilter(
        name,
        all.filter(([key, other]) => key === name && other !== value).map(([, other]) => other),
      );
      words.focus();
    };
    const text = name === "label" ? value : `${name === "principal" ? "owner" : name}: ${value}`;
    return h(
      "button.tag",
      { onclick, "aria-label": `Remove the filter ${text}` },
      h("span", {}, text),
      icon("close"),
    );
  };

  function paint(options) {
    const status = options.getAll("status").join();
    for (const [key, chip] of chips) setAttribute(chip, "aria-pressed", String(key === status));
    const names = client.agents.map(({ name }) => [name, name]);
    const since = options.get("since") ?? "";
    offer(agent, [["", "All agents"], ...names], options.get("agent") ?? "");
    offer(period, PERIODS, since, since > 0 ? `Last ${format.duration(since * 1000)}` : since);
    roots.checked = Boolean(options.get("roots"));
    const hasNoControl = (key) =>
      key === "status"
        ? !GROUPS.has(status)
        : !["agent", "since", "roots", "page", "cursor", ...OF_A_JOB].includes(key);
    const pairs = [...options].filter(([key]) => hasNoControl(key));
    update(chosen, pairs, () => pairs.map((pair) => removable(pair, pairs)));
  }

  const element = h(
    "div.filters",
    {},
    h("div.chips", { role: "group", "aria-label": "Filter by status" }, [...chips.values()]),
    agent,
    period,
    h("form", { onsubmit }, words),
    h("label.check", {}, roots, "Root jobs only"),
    chosen,
  );
  return { element, paint };
}
