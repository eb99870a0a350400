// One job's page: its listing, polled while it lives, and its log, followed.

import { h, patch, reveal, setAttribute, update } from "../ui/dom.js";
import * as format from "../ui/format.js";
import { allOf, eachFrame, poll } from "../ui/polling.js";
import { problemLine, showPolled } from "../ui/problems.js";
import * as route from "../ui/route.js";
import { agentName, dead, statusPill } from "../ui/widgets.js";
import { actionsView } from "./actions.js";
import { Composer } from "./composer.js";
import { Family } from "./family.js";
import { History } from "./history.js";
import * as panels from "./panels.js";
import { Questions } from "./questions.js";
import { errorView, resultView } from "./result.js";
import { Steps } from "./steps.js";
import { Timeline } from "./timeline.js";
import { Transcript } from "./transcript.js";

function waitOf(job, now) {
  if (job.finished_at) return "";
  const time = job.wakes_at ?? (job.status === "pending" && job.start_at);
  const until = time && `, until ${format.moment(time)} (${format.relative(time, now)})`;
  const approvers = [
    ...new Set((job.questions ?? []).flatMap((id) => job.approvers?.[id] ?? job.principal)),
  ];
  const waits = {
    answer: `an answer${approvers.length ? ` from ${format.shortened(format.anyOf(approvers), 120)}` : ""}`,
    message: "a message",
    child: "a child's result",
    timer: `a timer${until || ""}`,
  };
  const what = waits[job.waiting_for] ?? (job.status === "pending" && "its turn in the queue");
  return what ? `Waits for ${what}` : "";
}

export function jobView({ client, waiting, signal, reopen, name: id }) {
  let job;
  const repaint = eachFrame(paint);
  const changed = () => [hurry(), waiting.hurry()];
  const history = new History(client, signal, (event) => {
    const isNews =
      event && (event.final_status || event.body?.request_id || event.body?.message_id);
    if (isNews || history.feed.failure) hurry();
    repaint();
  });
  const composer = new Composer(client, () => [changed(), transcript.toEnd()]);
  const questions = new Questions(client, signal, {
    onAnswered: changed,
    home: () => composer.idleBox ?? page,
  });
  const [result, error] = [resultView(client, signal, repaint), errorView()];
  const actions = actionsView(client, signal, changed);
  const transcript = new Transcript(
    client,
    signal,
    [composer.unread, result.element, error.element],
    repaint,
  );
  const [timeline, steps, family] = [
    new Timeline(),
    new Steps(client),
    new Family(client, () => hurry()),
  ];
  const gauges = [panels.progressPanel(), panels.budgetPanel(), panels.modelsPanel()];
  const extras = [
    panels.artifactsPanel(client),
    panels.detailsPanel(client),
    panels.leasePanel(client),
  ];
  const elements = (list) => list.map((one) => one.element);

  const [heading, line, problem] = [h("div.heading"), h("p.byline"), problemLine()];
  const tabs = [h("a", {}, "Conversation"), h("a", {}, "Events")];
  const content = [
    h("header.page-header", {}, h("div", {}, heading, line), actions.element),
    problem,
    h(
      "div.job-grid",
      {},
      h(
        "div.card.stage",
        {},
        h("header", {}, h("nav.tabs", { "aria-label": "This job" }, tabs), timeline.tools),
        transcript.element,
        timeline.element,
        h("div.dock", {}, questions.element, composer.element),
      ),
      h("div.stack.job-side", {}, elements([...gauges, steps, family, ...extras])),
    ),
  ];
  const page = h("div.page", { "data-home": true, tabindex: -1 });

  function navigate() {
    const { options } = route.current();
    const showsEvents = options.get("tab") === "events";
    tabs.forEach((tab, index) => {
      tab.href = route.changed({ tab: index ? "events" : "" });
      setAttribute(tab, "aria-current", Boolean(index) === showsEvents && "true");
    });
    transcript.element.hidden = showsEvents;
    timeline.element.hidden = timeline.tools.hidden = !showsEvents;
    timeline.navigate(options);
    repaint();
  }

  function paint() {
    if (!job || signal.aborted) return;
    const { feed } = history;
    update(page, "job", () => content);
    patch(heading, h("h2", {}, agentName(job.agent)), statusPill(job.status));
    patch(line, h("span.id", {}, id), h("span.wait", {}, waitOf(job, client.now())));
    for (const part of [actions, composer, result, error, ...gauges, ...extras])
      part.paint(job, feed);
    if (timeline.element.hidden) transcript.paint(job, feed);
    else timeline.paint(feed);
  }

  async function showQuestions() {
    const card = await questions.refresh(job);
    // It gets the focus only from someone who is at nothing else, and never on a button.
    const active = document.activeElement;
    if (!card || !(active.matches("body, main, [data-home]") || active === composer.idleBox))
      return;
    card.entrance.focus({ preventScroll: true });
    reveal(card.element);
  }

  async function refresh() {
    try {
      const found = await client.job(id, { previews: true });
      if (signal.aborted) return;
      if (found.job_id !== id)
        return route.replace(route.link("jobs", found.job_id, {}, route.current().options));
      // The store was restored from a backup, so what the page has read may never have happened.
      const isRestored =
        history.feed.failure?.code === "RESUME_WINDOW_EXPIRED" ||
        found.log_length < job?.log_length;
      if (isRestored) return reopen();
      job = found;
      paint();
      await allOf([showQuestions(), history.refresh(job), transcript.readInput(job)]);
      await allOf([steps.refresh(job), family.settled || family.refresh(job)]);
      showPolled(client, problem, history.feed.failure);
    } catch (failure) {
      const isGone =
        !failure.retryable && (!job || ["JOB_NOT_FOUND", "JOB_EXPIRED"].includes(failure.code));
      if (job && !isGone) return showPolled(client, problem, failure);
      job = null;
      const why = isGone ? failure.message : "It will show once the runtime answers.";
      update(page, why, () => dead("This job cannot be shown", why));
    }
  }

  const hurry = poll(client, 1000, signal, refresh);
  addEventListener("hashchange", navigate, { signal });
  navigate();
  return page;
}
