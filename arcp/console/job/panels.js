// The boxes beside a job's conversation. Each has an `element`, and a `paint` that hides it when
// it is empty.

import { h, patch, reconcile } from "../ui/dom.js";
import { artifactButton } from "../ui/files.js";
import * as format from "../ui/format.js";
import * as money from "../ui/money.js";
import * as route from "../ui/route.js";
import { card, facts, gauge, grantRow, labelLinks, toneOfRemainder } from "../ui/widgets.js";
import { tokens } from "./calls.js";
import { progressText } from "./lines.js";

const BUDGET = "cost.budget";

function panel(title, contentOf) {
  const { element, body } = card(title);
  const paint = (job, feed) => {
    patch(body, contentOf(job, feed));
    element.hidden = !body.children.length;
  };
  return { element, paint };
}

export function progressPanel() {
  return panel("Progress", (job, feed) => {
    if (!feed.progress) return [];
    const { current, total, message } = feed.progress;
    const fraction = total ? format.exact(current) / format.exact(total) : null;
    const percent = fraction === null ? "" : `${format.percent(fraction)}%`;
    return [
      h(
        "div.split",
        {},
        h("strong", {}, progressText(feed.progress)),
        h("span.muted", {}, percent),
      ),
      (total > 0 || !job.finished_at) && gauge("progressbar", "Progress", fraction, job.status),
      message && h("p.muted", {}, message),
    ];
  });
}

export function budgetPanel() {
  return panel("Budget", ({ budget, lease }) =>
    Object.entries(budget ?? {}).map(([currency, left]) => {
      const grants = (lease[BUDGET] ?? []).filter((one) => money.currencyOf(one) === currency);
      const total = money.sum(grants.map((one) => one.split(":")[1]));
      const fraction = total > 0 ? left / total : 0;
      return [
        h(
          "div.split",
          {},
          h("strong", {}, `${money.shown(left)} ${currency} left`),
          h("span.muted", {}, `of ${money.shown(total)}`),
        ),
        gauge("meter", `${currency} left`, fraction, toneOfRemainder(fraction)),
        h("p.muted", {}, `${money.shown(money.difference(total, left))} used`),
      ];
    }),
  );
}

export function modelsPanel() {
  return panel("Models", (_job, { calls: { count, usage, cost }, partial }) => {
    if (partial || !(count || cost > 0)) return [];
    return [
      h(
        "div.split",
        {},
        h("strong", {}, format.count(count, "call")),
        cost > 0 && h("span", {}, `${money.shown(cost)} USD`),
      ),
      h("p.muted", {}, tokens(usage) && `Tokens: ${tokens(usage)}`),
    ];
  });
}

export function leasePanel(client) {
  return panel("Lease", ({ lease, lease_constraints: limits, finished_at: finished, may }) => {
    if (!may?.includes("log")) return [];
    const grants = Object.entries(lease ?? {}).filter(([namespace]) => namespace !== BUDGET);
    const expiry = limits?.expires_at;
    const left = Date.parse(expiry) - client.now();
    const when =
      expiry && (finished || left <= 0 ? format.moment(expiry) : `in ${format.duration(left)}`);
    return [
      grants.map(grantRow),
      !grants.length && h("p.muted", {}, "No grants."),
      when && h("div.grant", { title: expiry }, h("span", {}, "Expiry"), h("div", {}, when)),
    ];
  });
}

export function artifactsPanel(client) {
  const { element, body } = card("Files");
  const rows = h("div.files");
  body.append(rows);
  const paint = (_job, { artifacts }) => {
    element.hidden = !artifacts.size;
    if (rows.children.length !== artifacts.size) {
      reconcile(rows, [...artifacts.keys()], (uri) =>
        artifactButton(client, uri, artifacts.get(uri)),
      );
    }
  };
  return { element, paint };
}

export function detailsPanel(client) {
  const { element, body } = card("Details");
  const list = h("dl.facts");
  const jobLink = (id) =>
    id && h("a.link.id", { href: route.link("jobs", id) }, format.shortId(id));
  body.append(list);
  const paint = (job) => {
    const values = {
      Owner: h(
        "a.link",
        { href: route.link("jobs", null, { principal: job.principal }) },
        job.principal,
      ),
      Submitted: format.moment(job.created_at),
      Duration: format.elapsed(job, client.now()),
      Attempt: job.attempt > 1 && String(job.attempt),
      Spent:
        job.spent && `${money.listed(job.spent)}${job.children ? ", without its children" : ""}`,
      Labels: labelLinks(job),
      Parent: jobLink(job.parent_job_id),
      Repeats: jobLink(job.rerun_of),
      Trace: job.trace_id && h("span.id", {}, job.trace_id),
    };
    patch(list, facts(values));
  };
  return { element, paint };
}
