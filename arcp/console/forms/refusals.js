// What the runtime says is wrong with a value, and where.

import { sentence } from "../ui/format.js";

const OF_A_VALUE = /^the (?:input|answer|message)[^:]*: (.*)$/s;
const PLACED = /(.*?) - at `\$([^`]*)`(?:; |$)/gs;
const DECODERS_WORDS = [
  [/^Invalid RFC3339 encoded (.*)/, "This is no valid $1."],
  [/^Expected `(?:str|array|object)` of length >= (\d+)/, "This needs a length of at least $1."],
  [/^Expected `(?:str|array|object)` of length <= (\d+)/, "This may have a length of at most $1."],
  [/^Expected `str` matching regex (.*)/s, "This must match the pattern $1."],
  [/^Invalid UUID.*/, "This is no valid UUID."],
  [/^Value error, /, ""],
];

/** A refusal of a value as pairs of a path and a message, or none if it is about something else. */
export function problemsIn({ message }) {
  const [, all] = OF_A_VALUE.exec(message) ?? [];
  if (all === undefined) return [];
  const placed = Array.from(all.matchAll(PLACED), ([, text, path]) => [
    path.match(/[^.[\]']+/g) ?? [],
    text,
  ]);
  return (placed.length ? placed : [[[], all]]).map(([path, text]) => [
    path,
    sentence(DECODERS_WORDS.reduce((words, pair) => words.replace(...pair), text)),
  ]);
}

export function inPlainWords(failure) {
  const parts = problemsIn(failure).map(([path, text]) =>
    [path.join(" "), text].filter(Boolean).join(": "),
  );
  return (parts.join("; ") || failure.message).replace(/\.$/, "");
}
