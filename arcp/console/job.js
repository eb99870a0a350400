// One job's page: its listing, polled while it lives, and its log, followed.

import { h, patch, update } from "./dom.js";
import { Family } from "./family.js";
import { Feed } from "./feed.js";
import * as format from "./format.js";
import { followLog } from "./history.js";
import * as panels from "./panels.js";
import { questionsPanel } from "./questions.js";
import { Timeline } from "./timeline.js";
import { eachFrame, poll } from "./timing.js";
import {
  action,
  agentName,
  facts,
  labelled,
  problemLine,
  reportPolled,
  statusPill,
} from "./widgets.js";

function cancelDialog(client, id, onCancelled) {
  const [reason, problem] = [h("input", { placeholder: "Optional" }), problemLine()];
  const onsubmit = action(problem, async () => {
    await client.cancel(id, reason.value || "cancelled in the console");
    dialog.close();
    onCancelled();
  });
  const keep = h("button", { type: "button", onclick: () => dialog.close() }, "Keep it");
  const dialog = h(
    "dialog",
    { "aria-label": "Cancel this job?" },
    h(
      "form.stack",
      { onsubmit },
      h("div", {}, h("h2", {}, "Cancel this job?"), h("p.muted", {}, "Its children end with it.")),
      labelled("Reason", reason),
      problem,
      h("div.buttons", {}, h("button.danger", {}, "Cancel job"), keep),
    ),
  );
  return dialog;
}

function details(job, now) {
  return facts({
    Principal: job.principal,
    Submitted: format.moment(job.created_at),
    Duration: format.elapsed(job, now),
    "Waits for": job.waiting_for,
    Attempt: job.attempt > 1 && String(job.attempt),
    Trace: h("span.id", {}, job.trace_id),
  });
}

export function jobView(client, id, signal) {
  let job;
  let feed = new Feed();
  const repaint = eachFrame(paint);
  const logChanged = (latest, kind) => {
    feed = latest;
    const asked = kind === "status" && feed.events.at(-1).body.request_id;
    if (asked || feed.end) hurry();
    repaint();
  };
  const timeline = new Timeline();
  const family = new Family(client, () => hurry());
  const dialog = cancelDialog(client, id, () => hurry());
  const notices = [questionsPanel(client, id, () => hurry()), panels.errorPanel()];
  const result = panels.resultPanel(client, id);
  const gauges = [panels.progressPanel(), panels.budgetPanel(), panels.modelsPanel()];
  const extras = [panels.artifactsPanel(client), panels.leasePanel(client)];
  const elements = (list) => list.map((one) => one.element);

  const [heading, about, problem] = [h("div.heading"), h("dl.facts"), problemLine()];
  const cancel = h("button", { onclick: () => dialog.showModal() }, "Cancel…");
  const content = [
    h("header.split", {}, h("div", {}, heading, h("p.id", {}, id)), cancel),
    about,
    problem,
    elements(notices),
    h(
      "div.job-grid",
      {},
      h("div.stack", {}, result.element, timeline.element),
      h("div.stack.job-side", {}, elements(gauges), family.element, elements(extras)),
    ),
    dialog,
  ];
  const page = h("div.page", {}, problem);

  function paint() {
    if (!job || signal.aborted) return;
    update(page, "job", () => content);
    patch(heading, h("h2", {}, agentName(job.agent)), statusPill(job.status));
    patch(about, details(job, client.now()));
    cancel.hidden = Boolean(job.finished_at);
    if (feed.failure) update(problem, feed.failure.message);
    for (const panel of [...notices, result, ...gauges, ...extras, timeline])
      panel.paint(job, feed);
  }

  async function refresh() {
    if (job?.finished_at && family.settled) return;
    try {
      const first = !job;
      if (!job?.finished_at) job = await client.job(id);
      if (first) followLog(client, job, signal, logChanged);
      reportPolled(problem, feed.failure);
      repaint();
      await family.refresh(job);
    } catch (failure) {
      if (job || failure.retryable) return reportPolled(problem, failure);
      update(page, failure.message, () =>
        h("div.empty", { role: "alert" }, h("h2", {}, "This job cannot be shown"), failure.message),
      );
    }
  }

  const hurry = poll(1000, signal, refresh);
  return page;
}
