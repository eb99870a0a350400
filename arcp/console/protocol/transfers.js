// What travels in pieces: artifacts, inputs and streamed results.

import { isObject } from "./json.js";
import { newId } from "./session.js";

const PIECE = 256 * 1024;
const LARGEST_HASHED = 256 * 2 ** 20; // A browser can hash only what it holds whole.
const ARTIFACT = /arcp:\/\/artifacts\/art_[0-9A-Z]{26}/g;

export function fromBase64(text) {
  return Uint8Array.fromBase64?.(text) ?? Uint8Array.from(atob(text), (one) => one.charCodeAt(0));
}

export async function toBase64(blob) {
  const bytes = new Uint8Array(await blob.arrayBuffer());
  return bytes.toBase64?.() ?? btoa(Array.from(bytes, (one) => String.fromCharCode(one)).join(""));
}

export function chunkBytes({ encoding, data }) {
  return encoding === "utf8" ? new TextEncoder().encode(data) : fromBase64(data);
}

export const artifactId = (uri) => uri.split("/").at(-1);

/** The URIs of artifacts in a text, each once. */
export const artifactsIn = (text) => [...new Set(text.match(ARTIFACT))];

/** Whether a value is an `ArtifactRef`, and nothing more. */
export function isArtifactRef(value) {
  const fields = ["uri", "sha256", "size", "content_type"];
  if (!isObject(value) || typeof value.uri !== "string") return false;
  return (
    artifactsIn(value.uri)[0] === value.uri &&
    Object.keys(value).every((key) => fields.includes(key))
  );
}

/** Its `size`, `content_type` and any `name`. */
export function describeArtifact(client, uri) {
  return client.artifactPiece(artifactId(uri), Number.MAX_SAFE_INTEGER);
}

/** Resolves with an `ArtifactRef`. `onProgress` gets the bytes that are stored so far. */
export async function putArtifact(client, file, signal, onProgress) {
  const id = newId("art");
  for (let offset = 0; ; offset += PIECE) {
    const more = offset + PIECE < file.size;
    const data = await toBase64(file.slice(offset, offset + PIECE));
    const about = more ? {} : { content_type: file.type || undefined, name: file.name };
    signal.throwIfAborted();
    const stored = await client.putArtifactPiece({ artifact_id: id, offset, data, more, ...about });
    const { uri, sha256, size, content_type } = stored;
    if (!more) return { uri, sha256, size, content_type };
    onProgress(size);
  }
}

/** `fetch` gives the piece at an offset, with the whole's `size`. */
async function gather(fetch) {
  const parts = [];
  for (let offset = 0; ;) {
    const { data = "", ...about } = await fetch(offset);
    parts.push(new Blob([fromBase64(data)]));
    offset += parts.at(-1).size;
    if (offset >= (about.size ?? 0)) return { ...about, blob: new Blob(parts) };
    if (!data) throw new Error(`got ${offset} of ${about.size} bytes`);
  }
}

export async function fetchInput(client, id) {
  return (await gather((offset) => client.inputPiece(id, offset))).blob;
}

/** Its `blob`, with what `describeArtifact` gives. */
export async function fetchArtifact(client, uri) {
  const found = await gather((offset) => client.artifactPiece(artifactId(uri), offset));
  if (
    crypto.subtle &&
    found.size <= LARGEST_HASHED &&
    (await sha256(found.blob)) !== found.sha256
  ) {
    throw new Error("the file does not match its sha256");
  }
  return found;
}

/** The streamed result of a job that has ended. */
export async function fetchStream(client, id) {
  const parts = [];
  for (let after = 0; ;) {
    const page = await client.readLog(id, { after, kinds: ["result_chunk"] });
    parts.push(new Blob(page.events.map(([, event]) => chunkBytes(event.body))));
    if (page.end || page.through === after) {
      const [blob, size] = [new Blob(parts), page.end?.result_size];
      if (blob.size !== size) throw new Error(`got ${blob.size} of ${size} bytes`);
      return blob;
    }
    after = page.through;
  }
}

async function sha256(blob) {
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", await blob.arrayBuffer()));
  return Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
