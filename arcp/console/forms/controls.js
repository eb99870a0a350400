// The controls for single values. Each has:
//   element
//   read()      the value, or undefined if it was left empty; it throws what is wrong
//   write(one)  show that value, as well as it can
//   state       what was typed, to get and to set, for a draft

import { parse, plain, pretty } from "../protocol/json.js";
import { h } from "../ui/dom.js";
import { Secret } from "../ui/drafts.js";
import * as format from "../ui/format.js";
import { options } from "../ui/widgets.js";

const NUMBER = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;
const BOUNDS = [
  ["minimum", "at least", (value, bound) => value >= bound],
  ["exclusiveMinimum", "more than", (value, bound) => value > bound],
  ["maximum", "at most", (value, bound) => value <= bound],
  ["exclusiveMaximum", "less than", (value, bound) => value < bound],
];
const SECONDS = new Map([
  ["s", 1],
  ["m", 60],
  ["h", 3600],
  ["d", 86400],
]);
const DURATION =
  /(\d+(?:\.\d+)?)\s*(?:(seconds?|secs?|s|minutes?|mins?|m|hours?|h|days?|d)(?![a-z])\s*)/giy;

/** A control of one element, whose text `fromText` reads. */
export function box(element, fromText, toText = plain) {
  return {
    element,
    read() {
      if (element.validity.badInput) throw new Error("This is not complete, or does not exist.");
      return element.value.trim() ? fromText(element.value) : undefined;
    },
    write: (value) => (element.value = value === undefined ? "" : toText(value)),
    get state() {
      return element.value;
    },
    set state(text) {
      element.value = typeof text === "string" ? text : "";
    },
  };
}

const placeholderOf = (schema) => (schema.default == null ? null : plain(schema.default));
const nameOf = (value) => (typeof value === "boolean" ? (value ? "Yes" : "No") : plain(value));

export function textArea(attributes) {
  return h("textarea", { rows: 1, spellcheck: "false", ...attributes });
}

export function choice(values, schema) {
  const unset = schema.default == null ? "" : `Default (${nameOf(schema.default)})`;
  const pairs = values.map((value) => [JSON.stringify(value), nameOf(value)]);
  return box(h("select", {}, options([["", unset], ...pairs])), parse, JSON.stringify);
}

export function severalChoices(values) {
  const boxes = values.map(() => h("input", { type: "checkbox" }));
  const chosen = () => values.filter((_, index) => boxes[index].checked);
  const write = (list) => {
    const texts = Array.isArray(list) ? list.map(plain) : [];
    boxes.forEach((one, index) => (one.checked = texts.includes(plain(values[index]))));
  };
  const labels = values.map((value, index) => h("label.check", {}, boxes[index], nameOf(value)));
  return {
    element: h("div.checks", { role: "group" }, labels),
    read: () => (chosen().length ? chosen() : undefined),
    write,
    get state() {
      return chosen();
    },
    set state(list) {
      write(list);
    },
  };
}

function checkedNumber(text, schema) {
  const typed = text.trim().replace("\u2212", "-");
  if (schema.type === "integer" && !/^[-+]?\d+$/.test(typed)) {
    throw new Error("Enter a whole number, in digits only.");
  }
  // A comma could mean a thousand times more than was meant.
  if (!NUMBER.test(typed) || !Number.isFinite(Number(typed))) {
    throw new Error("Enter a number like 1250.5, with no commas.");
  }
  for (const [key, words, holds] of BOUNDS) {
    if (key in schema && !holds(Number(typed), Number(format.exact(schema[key])))) {
      throw new Error(`This must be ${words} ${plain(schema[key])}.`);
    }
  }
  return typed;
}

/** Its box is plain text, since a number box changes its value under the mouse wheel. */
export function number(schema) {
  const isPositive = (schema.minimum ?? schema.exclusiveMinimum) >= 0;
  // A phone's number pad has no minus.
  const inputmode = isPositive && schema.type === "integer" ? "numeric" : null;
  const element = h("input", { inputmode, placeholder: placeholderOf(schema) });
  return box(element, (text) => {
    const typed = checkedNumber(text, schema);
    if (schema.type === "string") return typed;
    return /^[-+]?\d+$/.test(typed) ? parse(String(BigInt(typed))) : Number(typed);
  });
}

export function text(schema) {
  const read = (typed) => {
    const { minLength: least, maxLength: most } = schema;
    const length = [...typed].length;
    if (length < least) throw new Error(`Enter at least ${format.count(least, "character")}.`);
    if (length > most) throw new Error(`This has ${length} characters, and may have ${most}.`);
    return schema.format ? typed.trim() : typed;
  };
  const placeholder = placeholderOf(schema);
  return box(schema.format ? h("input", { placeholder }) : textArea({ placeholder }), read);
}

/** The same control, whose text stays out of the browser's storage. */
export function secretly(control) {
  return {
    ...control,
    get state() {
      return new Secret(control.state);
    },
    set state(secret) {
      control.state = secret.value;
    },
  };
}

export function password() {
  return secretly(box(h("input", { type: "password", autocomplete: "off" }), (typed) => typed));
}

export function date() {
  return box(h("input", { type: "date", max: "9999-12-31" }), (typed) => typed);
}

const withSeconds = (typed) => (/:\d\d:/.test(typed) ? typed : `${typed}:00`);

/** As the browser's own clock shows `moment`, with no zone. */
function localTime(moment) {
  const shifted = new Date(moment - moment.getTimezoneOffset() * 60_000);
  return Number.isNaN(shifted.getTime()) ? "" : shifted.toISOString().slice(0, -1);
}

function withOffset(typed) {
  const moment = new Date(typed);
  if (!localTime(moment).startsWith(typed)) throw new Error("The clocks skip this time.");
  const offset = Math.round(-moment.getTimezoneOffset());
  const [hours, minutes] = [Math.abs(offset) / 60, Math.abs(offset) % 60].map((part) =>
    String(Math.floor(part)).padStart(2, "0"),
  );
  return `${withSeconds(typed)}${offset < 0 ? "-" : "+"}${hours}:${minutes}`;
}

export function dateAndTime({ zoned }) {
  const element = h("input", { type: "datetime-local", max: "9999-12-31T23:59" });
  if (!zoned) return box(element, withSeconds);
  return Object.assign(
    box(element, withOffset, (value) => localTime(new Date(value))),
    {
      hint: `In your time zone, ${Intl.DateTimeFormat().resolvedOptions().timeZone}.`,
      isSame: (shown, given) =>
        /:\d\d(\.\d{1,3}0*)?(Z|[-+]\d\d:\d\d)$/.test(given) &&
        Date.parse(shown) === Date.parse(given),
    },
  );
}

export function timeOfDay() {
  return box(h("input", { type: "time" }), withSeconds);
}

function secondsIn(typed) {
  const text = typed.trim().replace(/^[\d.]+$/, "$&s");
  const parts = [...text.matchAll(DURATION)];
  if (parts.map(([whole]) => whole).join("") !== text)
    throw new Error("Enter a duration like 90 s, 30 min, 2 h or 7 d.");
  const sum = parts.reduce(
    (all, [, amount, unit]) => all + amount * SECONDS.get(unit[0].toLowerCase()),
    0,
  );
  return Number(sum.toFixed(6));
}

export function seconds() {
  return box(h("input", { placeholder: "30 min" }), secondsIn);
}

export function isoDuration(schema) {
  const element = h("input", { placeholder: placeholderOf(schema) ?? "30 min" });
  return box(element, (typed) => (/^-?P/.test(typed) ? typed.trim() : `PT${secondsIn(typed)}S`));
}

export const linesOf = (typed) => typed.split("\n").filter((line) => line.trim());

export function lines() {
  const control = box(textArea({ rows: 2 }), linesOf, (list) => list?.join?.("\n") ?? "");
  return Object.assign(control, { hint: "One on each line." });
}

export function json() {
  const read = (typed) => {
    try {
      return parse(typed.trim());
    } catch (error) {
      const advice = /[“”]/.test(typed) ? 'Use straight quotes: ".' : 'Text goes in "quotes".';
      throw new Error(`This is not JSON: ${error.message}. ${advice}`);
    }
  };
  return Object.assign(
    box(textArea({ class: "code", rows: 3, placeholder: "JSON" }), read, pretty),
    {
      isJson: true,
    },
  );
}
