// JSON whose numbers keep digits that a float would lose, in browsers that have JSON.rawJSON.

import { decode } from "./module.js";

export function readLong(digits) {
  const number = Number(digits);
  const isKept = String(number) === digits && Math.abs(number) <= Number.MAX_SAFE_INTEGER;
  return isKept || /e/i.test(digits) || !JSON.rawJSON ? number : JSON.rawJSON(digits);
}

export function parse(text) {
  JSON.parse(text); // A person may have typed it, and `decode` takes long numbers on trust.
  return decode(text, readLong);
}

export function pretty(value) {
  return JSON.stringify(value, null, 2) ?? "";
}

/** Whether it is a JSON object, and not a list or an exact number. */
export function isObject(value) {
  return Object(value) === value && !Array.isArray(value) && !JSON.isRawJSON?.(value);
}

/** Text as it is, and anything else as compact JSON. */
export function plain(value) {
  return typeof value === "string" ? value : (JSON.stringify(value) ?? "");
}
