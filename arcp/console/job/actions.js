// Cancel, Run again and Delete. Each asks first, in a dialog that stays open at a refusal.

import { carefulForm, keyFor } from "../forms/form.js";
import { h } from "../ui/dom.js";
import { Draft } from "../ui/drafts.js";
import { action, problemLine } from "../ui/problems.js";
import * as route from "../ui/route.js";
import { labelled } from "../ui/widgets.js";

function confirm(
  parent,
  { title, warning, fields, verb, tone = "danger", refuse = "Keep it", work },
) {
  const problem = problemLine();
  const onsubmit = action(verb, problem, async () => {
    await work();
    dialog.close();
  });
  // The focus starts on the harmless button, unless there is a field.
  const keep = h(
    "button",
    { type: "button", onclick: () => dialog.close(), autofocus: !fields },
    refuse,
  );
  const form = carefulForm(
    ".stack",
    { onsubmit },
    h("div", {}, h("h2", {}, title), h("p.muted", {}, warning)),
    fields,
    problem,
    h("div.buttons", {}, h(`button.${tone}`, {}, verb), keep),
  );
  const onclose = () => {
    dialog.remove();
    if (document.activeElement === document.body) parent.closest("[data-home]")?.focus();
  };
  const dialog = h("dialog", { "aria-label": title, onclose }, form);
  parent.append(dialog);
  dialog.showModal();
}

function cancelling(client, job, onDone) {
  const reason = h("input", { placeholder: "Optional" });
  const ofParent =
    "It is another job's child. That job gets an error in place of its result, and may end too.";
  return {
    title: "Cancel this job?",
    warning: [job.parent_job_id && ofParent, "Its own children end with it."]
      .filter(Boolean)
      .join(" "),
    fields: labelled("Reason", reason),
    verb: "Cancel job",
    work: () =>
      client.cancel(job.job_id, reason.value.trim() || "cancelled in the console").then(onDone),
  };
}

async function rerunning(client, job, signal) {
  const agent = await client.describe(job.agent.split("@")[0]).catch(() => null);
  const keep = h("input", { type: "checkbox" });
  const hint = "A step that is kept does not happen again. Questions are asked again.";
  return {
    title: "Run this job again?",
    warning: "A new job starts with the same input, lease and budget. It spends and acts anew.",
    fields:
      agent?.durable &&
      h(
        "div.field",
        {},
        h("label.check", {}, keep, "Keep the steps that succeeded"),
        h("p.hint", {}, hint),
      ),
    verb: "Run again",
    tone: "primary",
    refuse: "Not now",
    async work() {
      const attempt = new Draft("rerun", job.job_id);
      const request = { agent: job.agent, rerun_of: job.job_id, keep_steps: keep.checked };
      const accepted = await client.submit({
        ...request,
        idempotency_key: keyFor(attempt, "key", request),
      });
      attempt.clear();
      if (!signal.aborted) route.go(route.jobLink(accepted.job_id));
    },
  };
}

function deleting(client, job, signal) {
  return {
    title: "Delete this job?",
    warning:
      "Its input, events, result, files and children are erased for good. What it spent stays on record.",
    verb: "Delete job",
    async work() {
      await client.delete(job.job_id);
      if (!signal.aborted) route.replace(route.jobLink());
    },
  };
}

export function actionsView(client, signal, onChange) {
  let job;
  const button = (label, describe) => {
    const onclick = async () => {
      const question = await describe();
      if (element.isConnected && !element.querySelector("dialog")) confirm(element, question);
    };
    return h("button", { onclick }, label);
  };
  const cancel = button("Cancel…", () => cancelling(client, job, onChange));
  const rerun = button("Run again…", () => rerunning(client, job, signal));
  const erase = button("Delete…", () => deleting(client, job, signal));
  const element = h("div.buttons", {}, cancel, rerun, erase);
  const paint = (latest) => {
    job = latest;
    if (job.finished_at && document.activeElement === cancel)
      element.closest("[data-home]").focus();
    cancel.hidden = Boolean(job.finished_at) || !job.may?.includes("cancel");
    rerun.hidden = erase.hidden = !job.finished_at || job.principal !== client.principal;
  };
  return { element, paint };
}
