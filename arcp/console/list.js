// The job list. The runtime filters and pages, so its cost does not grow with the number of jobs.

import { h, patch, reconcile, setAttribute, update } from "./dom.js";
import * as format from "./format.js";
import * as route from "./route.js";
import { poll } from "./timing.js";
import { agentName, options, problemLine, reportPolled, statusMark } from "./widgets.js";

const PAGE = 100;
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
];

function setFilter(name, value) {
  const { view, name: subject } = route.current();
  route.go(view, subject, { [name]: value });
}

function wireFilter(filters, now) {
  const since = new Date(now - Number(filters.get("since") || NaN) * 1000);
  return {
    status: GROUPS.get(filters.get("status"))?.statuses,
    agent: filters.get("agent") || undefined,
    created_after: Number.isNaN(since.getTime()) ? undefined : since,
  };
}

function row(job, now) {
  const note = job.status === "input_required" ? "Needs input" : job.error?.code;
  return [
    statusMark(job.status),
    h("span.row-title", {}, agentName(job.agent), job.parent_job_id && h("span.tag", {}, "child")),
    h("span.row-side", {}, format.ago(job.created_at, now)),
    h(
      "span.row-detail",
      {},
      h("span.id", {}, format.shortId(job.job_id)),
      h("span", {}, job.principal),
      note && h("span.note", { "data-status": job.status }, note),
    ),
    h("span.row-side", {}, job.status === "pending" ? "queued" : format.elapsed(job, now)),
  ];
}

function moveFocus(event) {
  const { target, currentTarget: rows } = event;
  const next = {
    ArrowDown: target.nextElementSibling,
    ArrowUp: target.previousElementSibling,
    Home: rows.firstElementChild,
    End: rows.lastElementChild,
  }[event.key];
  if (!next) return;
  event.preventDefault();
  target.tabIndex = -1;
  next.tabIndex = 0;
  next.focus();
}

export function listView(client, signal) {
  let cursors = []; // of the pages that lead to this one
  let page = null;
  let filtered;

  const waiting = h("span.badge");
  const chips = new Map(
    Array.from(GROUPS, ([key, { label }]) => [
      key,
      h(
        "button.chip",
        { onclick: () => setFilter("status", key) },
        label,
        key === "input" && waiting,
      ),
    ]),
  );
  const select = (name, label) =>
    h("select", { "aria-label": label, onchange: ({ target }) => setFilter(name, target.value) });
  const agent = select("agent", "Filter by agent");
  const period = select("since", "Filter by time");
  period.append(...options(PERIODS));
  const rows = h("nav.rows", { "aria-label": "Jobs", onkeydown: moveFocus });
  const empty = h("p.empty");
  const problem = problemLine();
  const scroller = h("div.scroller", {}, problem, rows, empty);
  const range = h("span.muted");
  const newer = h("button", { onclick: () => turnTo(cursors.slice(0, -1)) }, "Newer");
  const older = h(
    "button",
    { onclick: () => page && turnTo([...cursors, page.next_cursor]) },
    "Older",
  );

  function turnTo(path) {
    [cursors, page] = [path, null];
    scroller.scrollTop = 0;
    hurry();
  }

  function paintFilters(filters) {
    for (const [key, chip] of chips) chip.ariaPressed = key === (filters.get("status") ?? "");
    const chosen = filters.get("agent") ?? "";
    const names = [...new Set(["", ...client.agents.map(({ name }) => name), chosen])];
    update(agent, names, () => options(names.map((name) => [name, name || "All agents"])));
    for (const [control, value] of [
      [agent, chosen],
      [period, filters.get("since") ?? ""],
    ]) {
      if (control.value !== value) control.value = value;
    }
  }

  function paint() {
    const { view, name, filters } = route.current();
    paintFilters(filters);
    if (!page) return;
    const { jobs } = page;
    const elements = reconcile(
      rows,
      jobs.map((job) => job.job_id),
      () => h("a.row"),
    );
    const open = elements.find((element) => view === "jobs" && element.dataset.key === name);
    const stop =
      elements.find((element) => element === document.activeElement) ?? open ?? elements[0];
    elements.forEach((element, index) => {
      element.href = route.link("jobs", element.dataset.key);
      element.tabIndex = element === stop ? 0 : -1; // one stop for Tab; the arrows do the rest
      setAttribute(element, "aria-current", element === open && "true");
      patch(element, row(jobs[index], client.now()));
    });
    const first = cursors.length * PAGE;
    update(
      empty,
      !jobs.length && (String(filters) ? "No jobs match these filters." : "No jobs yet."),
    );
    update(
      range,
      jobs.length > 0 && `${format.number(first + 1)}–${format.number(first + jobs.length)}`,
    );
    newer.disabled = !cursors.length;
    older.disabled = !page.next_cursor;
  }

  async function refresh() {
    const asked = cursors;
    try {
      const [found, parked] = await Promise.all([
        client.jobs(wireFilter(route.current().filters, client.now()), PAGE, asked.at(-1)),
        client.jobs({ status: ["input_required"] }, 99),
      ]);
      if (asked !== cursors) return;
      page = found;
      const total = parked.jobs.length
        ? `${parked.jobs.length}${parked.next_cursor ? "+" : ""}`
        : "";
      update(waiting, total);
      document.title = `${total && `(${total}) `}ARCP console`;
      reportPolled(problem, null);
      paint();
    } catch (failure) {
      reportPolled(problem, failure);
    }
  }

  function navigate() {
    const filters = String(route.current().filters);
    if (filters === filtered) hurry();
    else turnTo([]);
    filtered = filters;
    paint();
  }

  const hurry = poll(1000, signal, refresh);
  addEventListener("hashchange", navigate, { signal });
  navigate();
  return h(
    "aside.list",
    {},
    h(
      "div.filters",
      {},
      h("div.chips", { role: "group", "aria-label": "Filter by status" }, [...chips.values()]),
      agent,
      period,
    ),
    scroller,
    h("footer", {}, range, newer, older),
  );
}
