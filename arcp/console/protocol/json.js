// JSON whose integers stay exact beyond 2^53, in browsers that have JSON.rawJSON.

const MAY_BE_HUGE = /(?:^|[:,[\s])-?\d{16}/;

function keepExact(_key, value, context) {
  const huge = typeof value === "number" && !Number.isSafeInteger(value);
  return huge && /^-?\d+$/.test(context.source) ? JSON.rawJSON(context.source) : value;
}

export function parse(text) {
  return JSON.parse(text, JSON.rawJSON && MAY_BE_HUGE.test(text) ? keepExact : undefined);
}

export function pretty(value) {
  return JSON.stringify(value, null, 2) ?? "";
}

/** Whether it is a JSON object, and not a list or an exact integer. */
export function isObject(value) {
  return Object(value) === value && !Array.isArray(value) && !JSON.isRawJSON?.(value);
}

/** Text as it is, and anything else as compact JSON. */
export function plain(value) {
  return typeof value === "string" ? value : (JSON.stringify(value) ?? "");
}
