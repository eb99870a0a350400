// Artifacts as they stand in values and texts.

import { isObject } from "./json.js";

const ARTIFACT = /arcp:\/\/artifacts\/art_[0-9A-Z]{26}/g;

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
