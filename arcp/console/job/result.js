// How a job ends: its result, also while that streams, or its error.

import { isArtifactRef } from "../protocol/artifacts.js";
import { pretty } from "../protocol/json.js";
import { h, update } from "../ui/dom.js";
import { artifactButton, fileName, mediaType, save, saveArtifact } from "../ui/files.js";
import * as format from "../ui/format.js";
import { icon } from "../ui/icons.js";
import { poll } from "../ui/polling.js";
import { action, problemLine } from "../ui/problems.js";
import { LONGEST_TEXT, showGrowing } from "../ui/text.js";
import { attachments } from "../ui/values.js";
import { StreamEnd } from "./stream.js";

async function download(client, id, { result = null, result_id: streamed, content_type: type }) {
  if (streamed) save(await client.fetchStream(id), fileName(id, type));
  else if (isArtifactRef(result)) await saveArtifact(client, result.uri);
  else if (typeof result === "string") save(result, `${id}.txt`);
  else save(`${pretty(result)}\n`, `${id}.json`);
}

function inlineView(client, result = null) {
  if (isArtifactRef(result)) return h("div.attachments", {}, artifactButton(client, result.uri));
  const text = typeof result === "string" ? result : pretty(result);
  return [
    h(
      typeof result === "string" ? "div.result-text" : "pre.result-text",
      {},
      text.slice(0, LONGEST_TEXT),
    ),
    text.length > LONGEST_TEXT && h("p.left-out", {}, "Only the start is shown."),
    attachments(client, text),
  ];
}

export function resultView(client, signal, repaint) {
  let job, end, stopReading;
  const stream = new StreamEnd();
  const [inline, text, note] = [h("div.stack.tight"), h("div.result-text"), h("p.left-out")];
  const [state, problem, grow] = [h("span.muted"), problemLine(), showGrowing(text, stream.text)];
  const onclick = action("A download", problem, () => download(client, job.job_id, end));
  const button = h("button", { onclick }, icon("download"), "Download");
  const footer = h("div.split", {}, state, button);
  const element = h(
    "section.result",
    { "aria-label": "Result" },
    h("h3", {}, "Result"),
    note,
    text,
    inline,
    footer,
    problem,
  );

  async function read() {
    const isLast = Boolean(job.finished_at);
    try {
      await stream.refresh(client, job.job_id, repaint);
    } catch (failure) {
      if (failure.retryable) return;
    }
    if (isLast || stream.isBinary) stopReading.abort();
  }

  function paint(latest, feed) {
    [job, end] = [latest, feed.end];
    const succeeded = job.status === "success" && job.may?.includes("log") && end;
    if (job.streamed && !stopReading) {
      stopReading = new AbortController();
      poll(client, 120, AbortSignal.any([signal, stopReading.signal]), read);
    }
    element.hidden = !job.streamed && !succeeded;
    button.hidden = !succeeded;
    if (succeeded && !end.result_id) update(inline, "result", () => inlineView(client, end.result));
    if (!job.streamed) return;
    grow();
    const kind = `${mediaType(end?.content_type)} · ${format.bytes(end?.result_size ?? 0)}`;
    const failed = job.finished_at && job.status !== "success";
    update(
      note,
      stream.isBinary ? "Binary data is not shown." : stream.isCut && "Only the end is shown.",
    );
    update(state, succeeded ? kind : failed ? "Incomplete" : "Streaming…");
  }

  return { element, paint };
}

export function errorView() {
  const element = h("section.callout", { "aria-label": "Error" });
  const paint = ({ error, status, may }) => {
    element.hidden = !error;
    element.dataset.status = status;
    if (!error) return;
    const hasDetails = may?.includes("log") && Object.keys(error.details ?? {}).length > 0;
    update(element, error, () => [
      h("h3", {}, error.code, error.retryable && h("span.tag", {}, "retryable")),
      h("p", {}, error.message),
      hasDetails && h("pre", { tabindex: 0 }, pretty(error.details)),
    ]);
  };
  return { element, paint };
}
