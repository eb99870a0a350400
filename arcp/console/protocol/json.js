// JSON whose numbers keep digits that a float would lose, in browsers that have JSON.rawJSON.

const MAY_BE_LONG = /(?:^|[:,[\s])-?\d[\d.]{15}/;
const LONG = /^-?\d[\d.]{15,}$/;

function keepExact(_key, value, { source }) {
  const isRounded = typeof value === "number" && LONG.test(source) && String(value) !== source;
  return isRounded ? JSON.rawJSON(source) : value;
}

export function parse(text) {
  return JSON.parse(text, JSON.rawJSON && MAY_BE_LONG.test(text) ? keepExact : undefined);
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
