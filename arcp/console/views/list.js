// The job list. The runtime filters and pages, so its cost does not grow with the number of jobs.

import { h, patch, reconcile, setAttribute, update } from "../ui/dom.js";
import { Draft } from "../ui/drafts.js";
import * as format from "../ui/format.js";
import { poll } from "../ui/polling.js";
import { problemLine, showPolled } from "../ui/problems.js";
import * as route from "../ui/route.js";
import { agentName, gist, statusMark } from "../ui/widgets.js";
import { filtersView, wireFilter } from "./filters.js";

const PAGE = 100;

function row(job, now) {
  const note = job.status === "input_required" ? "Needs input" : job.error?.code;
  const queued = job.waiting_for === "timer" ? "delayed" : "queued";
  return [
    statusMark(job.status),
    h(
      "span.row-title",
      {},
      agentName(job.agent),
      job.parent_job_id && h("span.tag", {}, "child"),
      h("span.gist", {}, gist(job)),
    ),
    h("span.row-side", {}, format.relative(job.created_at, now)),
    h(
      "span.row-detail",
      {},
      h("span.id", {}, format.shortId(job.job_id)),
      h("span", {}, job.principal),
      note && h("span.note", { "data-status": job.status }, note),
    ),
    h("span.row-side", {}, job.status === "pending" ? queued : format.elapsed(job, now)),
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
  let asked; // the list's options, as text
  let page = null; // It is always that of `asked`.

  const filters = filtersView(client);
  const rows = h("nav.rows", { "aria-label": "Jobs", onkeydown: moveFocus });
  const [empty, problem, range] = [h("p.empty"), problemLine(), h("span.muted")];
  const scroller = h("div.scroller", {}, problem, rows, empty);
  const [newer, older] = [
    h("button", { onclick: turnBack }),
    h("button", { onclick: turnOn }, "Older"),
  ];

  const cursorOf = () => route.current().options.get("cursor") ?? "";
  const numberOf = () => (cursorOf() ? Number(route.current().options.get("page")) || 2 : 1);
  // A cursor leads only onward, so the tab remembers the page before each.
  const pageBefore = (cursor) => new Draft("page-before", cursor);

  function turnTo(cursor, number) {
    route.go(route.changed({ page: cursor && number, cursor }));
    scroller.focus();
  }

  function turnOn() {
    pageBefore(page.next_cursor).save(cursorOf());
    turnTo(page.next_cursor, numberOf() + 1);
  }

  function turnBack() {
    turnTo(pageBefore(cursorOf()).load() ?? "", numberOf() - 1);
  }

  function paint() {
    const { name, options } = route.current();
    const jobs = page?.jobs ?? [];
    filters.paint(options);
    const elements = reconcile(
      rows,
      jobs.map((job) => job.job_id),
      () => h("a.row"),
    );
    const open = elements.find((element) => element.dataset.key === name);
    const stop =
      elements.find((element) => element === document.activeElement) ?? open ?? elements[0];
    elements.forEach((element, index) => {
      element.href = route.jobLink(element.dataset.key);
      element.tabIndex = element === stop ? 0 : -1; // one stop for Tab; the arrows do the rest
      setAttribute(element, "aria-current", element === open && "true");
      patch(element, row(jobs[index], client.now()));
    });
    const none = asked ? "No jobs match these filters." : "No jobs yet.";
    update(
      empty,
      page
        ? !jobs.length && none
        : client.failure && "This list will show once the runtime answers.",
    );
    update(range, (page?.next_cursor || cursorOf()) && `Page ${format.number(numberOf())}`);
    update(newer, numberOf() > 2 && pageBefore(cursorOf()).load() === null ? "Newest" : "Newer");
    newer.disabled = !cursorOf();
    older.disabled = !page?.next_cursor;
  }

  async function refresh() {
    const [before, { options }] = [asked, route.current()];
    let [found, failure] = [page, null];
    try {
      const paging = { limit: PAGE, cursor: cursorOf() || undefined, previews: true };
      found = await client.jobs(wireFilter(options, client.now()), paging);
    } catch (error) {
      failure = error;
      if (!error.retryable) found = null;
    }
    if (before !== asked || signal.aborted) return;
    page = found;
    showPolled(client, problem, failure);
    paint();
  }

  function navigate() {
    if (signal.aborted) return;
    const wanted = String(new URLSearchParams(route.listOptions()));
    if (wanted !== asked) [asked, page, scroller.scrollTop] = [wanted, null, 0];
    hurry();
    paint();
  }

  const hurry = poll(client, 1000, signal, refresh);
  scroller.tabIndex = -1;
  addEventListener("hashchange", navigate, { signal });
  navigate();
  return h(
    "aside.list",
    { "aria-label": "List of jobs", tabindex: -1 },
    filters.element,
    scroller,
    h("footer", {}, range, newer, older),
  );
}
