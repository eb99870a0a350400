// The boxes of a job's page. Each has an `element`, and a `paint` that hides it when it is empty.

import { h, patch, reconcile, update } from "./dom.js";
import { artifactId, downloadArtifact, downloadResult, mediaType } from "./download.js";
import { MAX_PREVIEW } from "./feed.js";
import * as format from "./format.js";
import { pretty } from "./json.js";
import { tokens } from "./models.js";
import * as money from "./money.js";
import { progressText } from "./timeline.js";
import { action, card, gauge, grantRow, icon, problemLine } from "./widgets.js";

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
    const percent = fraction === null ? "" : `${Math.floor(fraction * 100)}%`;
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
      const tone = fraction <= 0 ? "error" : fraction < 0.2 ? "input_required" : "success";
      return [
        h(
          "div.split",
          {},
          h("strong", {}, `${money.shown(left)} ${currency} left`),
          h("span.muted", {}, `of ${money.shown(total)}`),
        ),
        gauge("meter", `${currency} left`, fraction, tone),
        h("p.muted", {}, `${money.shown(money.difference(total, left))} used`),
      ];
    }),
  );
}

export function modelsPanel() {
  return panel("Models", (_job, { models: { count, usage, cost }, partial }) => {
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
  return panel("Lease", ({ lease, lease_constraints: limits, finished_at: finished }) => {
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
  const { element, body } = card("Artifacts");
  const [rows, problem] = [h("div.files"), problemLine()];
  body.append(rows, problem);
  const row = (artifact) => {
    const id = artifactId(artifact.uri);
    const onclick = action(problem, () => downloadArtifact(client, artifact));
    return h(
      "button.file",
      { onclick, title: artifact.uri, "aria-label": `Download ${id}` },
      icon("download"),
      h("span", {}, mediaType(artifact.content_type)),
      h("span.muted", {}, format.bytes(artifact.byte_size)),
    );
  };
  const paint = (_job, { artifacts }) => {
    element.hidden = !artifacts.size;
    if (rows.children.length !== artifacts.size) {
      reconcile(rows, [...artifacts.keys()], (uri) => row(artifacts.get(uri)));
    }
  };
  return { element, paint };
}

export function resultPanel(client, id) {
  let feed;
  const { element, body, tools } = card("Result");
  const [text, note, size, problem] = [
    h("pre", { tabindex: 0 }),
    h("p.muted"),
    h("span.muted"),
    problemLine(),
  ];
  const onclick = action(problem, () => downloadResult(client, id, feed));
  const download = h("button", { onclick }, icon("download"), "Download");
  tools.append(size, download);
  body.append(text, note, problem);
  const paint = (_job, latest) => {
    feed = latest;
    const { end, stream } = feed;
    const succeeded = end?.final_status === "success";
    element.hidden = !stream && !succeeded;
    download.hidden = !succeeded;
    if (element.hidden) return;
    update(text, [stream?.text.length, stream?.cut], () => {
      if (!stream && end.result_id) return ""; // its start has not been read yet
      const whole =
        stream?.text ?? (typeof end.result === "string" ? end.result : pretty(end.result ?? null));
      const cut = stream?.cut || whole.length > MAX_PREVIEW;
      update(note, cut && (whole ? "Only the start is shown." : "Binary data is not shown."));
      return whole.slice(0, MAX_PREVIEW);
    });
    const kind = `${mediaType(end?.content_type)} · ${format.bytes(end?.result_size ?? 0)}`;
    update(size, stream && (succeeded ? kind : end ? "Incomplete" : "Streaming…"));
  };
  return { element, paint };
}

export function errorPanel() {
  const element = h("section.callout", { "aria-label": "Error" });
  const paint = ({ error, status }) => {
    element.hidden = !error;
    element.dataset.status = status;
    if (!error) return;
    update(element, error, () => [
      h("h3", {}, error.code, error.retryable && h("span.tag", {}, "retryable")),
      h("p", {}, error.message),
      error.details && Object.keys(error.details).length > 0 && h("pre", {}, pretty(error.details)),
    ]);
  };
  return { element, paint };
}
