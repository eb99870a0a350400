// Results and artifacts as files.

import { h } from "./dom.js";
import { chunkBytes, fromBase64 } from "./feed.js";
import { pretty } from "./json.js";
import { VENDOR } from "./session.js";

const LARGEST_HASHED = 256 * 2 ** 20; // a browser can hash only what it holds whole
const EXTENSIONS = new Map([
  ["application/json", "json"],
  ["application/pdf", "pdf"],
  ["application/zip", "zip"],
  ["image/jpeg", "jpg"],
  ["image/png", "png"],
  ["text/csv", "csv"],
  ["text/html", "html"],
  ["text/markdown", "md"],
  ["text/plain", "txt"],
]);

export function mediaType(contentType = "") {
  return contentType.split(";")[0].trim().toLowerCase();
}

function save(blob, stem, contentType) {
  // Never under its own type: opened as a page, it would run with the console's origin.
  const href = URL.createObjectURL(new Blob([blob], { type: "application/octet-stream" }));
  h("a", { href, download: `${stem}.${EXTENSIONS.get(mediaType(contentType)) ?? "bin"}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export async function downloadResult(client, id, { end, stream }) {
  if (!end.result_id) return save(`${pretty(end.result ?? null)}\n`, id, "application/json");
  const parts = [];
  await client.borrow({}, async (session) => {
    const ended = new Promise((resolve) => {
      session.onJobFrame = ({ type, payload }) => {
        if (type !== "job.event") resolve();
        else if (payload.kind === "result_chunk") parts.push(new Blob([chunkBytes(payload.body)]));
      };
    });
    await session.request("job.subscribe", {
      job_id: id,
      history: true,
      after: stream?.after ?? 0,
    });
    const failure = await Promise.race([ended, session.closed]);
    if (failure) throw failure;
  });
  const blob = new Blob(parts);
  if (blob.size !== end.result_size)
    throw new Error(`got ${blob.size} of ${end.result_size} bytes`);
  save(blob, id, end.content_type);
}

export function artifactId(uri) {
  return uri.split(/[/:]/).at(-1);
}

export async function downloadArtifact(client, artifact) {
  const id = artifactId(artifact.uri);
  const parts = [];
  await client.borrow({}, async (session) => {
    for (let offset = 0; offset < artifact.byte_size; offset += parts.at(-1).size) {
      const piece = await session.request(`${VENDOR}artifact.fetch`, { artifact_id: id, offset });
      if (!piece.data) throw new Error(`got ${offset} of ${artifact.byte_size} bytes`);
      parts.push(new Blob([fromBase64(piece.data)]));
    }
  });
  const blob = new Blob(parts);
  if (crypto.subtle && blob.size <= LARGEST_HASHED && (await sha256(blob)) !== artifact.sha256) {
    throw new Error("the artifact does not match its sha256");
  }
  save(blob, id, artifact.content_type);
}

async function sha256(blob) {
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", await blob.arrayBuffer()));
  return Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
