// Saving results, inputs and artifacts as files.

import { artifactId } from "../protocol/module.js";
import { h, update } from "./dom.js";
import * as format from "./format.js";
import { icon } from "./icons.js";
import { action, problemLine } from "./problems.js";

const OFFICE = "application/vnd.openxmlformats-officedocument";
// Most other types end with their extension, as `image/png` does.
const EXTENSIONS = new Map([
  ["application/gzip", "gz"],
  ["application/msword", "doc"],
  ["application/vnd.ms-excel", "xls"],
  [`${OFFICE}.presentationml.presentation`, "pptx"],
  [`${OFFICE}.spreadsheetml.sheet`, "xlsx"],
  [`${OFFICE}.wordprocessingml.document`, "docx"],
  ["audio/mpeg", "mp3"],
  ["image/jpeg", "jpg"],
  ["image/svg+xml", "svg"],
  ["text/calendar", "ics"],
  ["text/markdown", "md"],
  ["text/plain", "txt"],
  ["text/tab-separated-values", "tsv"],
  ["video/quicktime", "mov"],
]);

export function mediaType(contentType = "") {
  return contentType.split(";")[0].trim().toLowerCase();
}

export function fileName(stem, contentType) {
  const type = mediaType(contentType);
  const ending = /(?:\/(?:x-)?|\+|\.)([a-z0-9]{2,4}|jsonl|ndjson|parquet)$/.exec(type)?.[1];
  return `${stem}.${EXTENSIONS.get(type) ?? ending ?? (type.startsWith("text/") ? "txt" : "bin")}`;
}

export function save(content, name) {
  // Never under its own type: opened as a page, it would run with the console's origin.
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export async function saveArtifact(client, uri) {
  const { blob, name, content_type: type } = await client.fetchArtifact(uri);
  save(blob, name ?? fileName(artifactId(uri), type));
}

/** A button that downloads an artifact. Without `known` it asks for the name and the size. */
export function artifactButton(client, uri, known) {
  const [title, size, problem] = [h("span", {}, "File"), h("span.muted"), problemLine()];
  const describe = (about) => {
    update(title, about.name ?? mediaType(about.content_type));
    update(size, format.bytes(about.size ?? about.byte_size));
  };
  if (known) describe(known);
  else client.describeArtifact(uri).then(describe, () => update(size, "not available"));
  const onclick = action("A download", problem, () => saveArtifact(client, uri));
  const button = h("button.file", { type: "button", onclick, title: `Download ${uri}` });
  button.append(icon("download"), title, size);
  return h("div.attachment", {}, button, problem);
}
