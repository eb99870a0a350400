// The fields for a JSON Schema. What has no natural control is typed as JSON.

import { isObject } from "../protocol/json.js";
import { h, noteInput } from "../ui/dom.js";
import { icon } from "../ui/icons.js";
import { options } from "../ui/widgets.js";
import * as controls from "./controls.js";
import { Field, Unshowable } from "./field.js";
import {
  choicesOf,
  couldBe,
  hasSecrets,
  isArtifact,
  isBytes,
  isPlainText,
  labelFor,
  resolve,
} from "./schema.js";
import { asArtifact, asBase64, files } from "./uploads.js";

const DEEPEST = 5;

function record(schema, context) {
  const [fields, tags] = [new Map(), {}];
  for (const [name, written] of Object.entries(schema.properties)) {
    const inner = resolve(written, context.root);
    const choices = choicesOf(inner);
    if (choices?.length === 1 && !inner.nullable) tags[name] = choices[0];
    else {
      const present = schema.required?.includes(name) ?? false;
      fields.set(name, fieldFor(inner, context, { label: labelFor(name, inner), present }));
    }
  }
  const each = (get) => Object.fromEntries(Array.from(fields, ([name, one]) => [name, get(one)]));
  const own = (values, name) => (values && Object.hasOwn(values, name) ? values[name] : undefined);
  return {
    hasFields: true,
    element: h(
      "div.stack",
      {},
      Array.from(fields.values(), (one) => one.element),
    ),
    child: (name) => fields.get(name),
    read: (reading) => ({ ...tags, ...each((one) => one.read(reading)) }),
    write(values = {}) {
      if (!isObject(values)) throw new Unshowable("this value, which is no object");
      const stray = Object.keys(values).find(
        (key) => !fields.has(key) && tags[key] !== values[key],
      );
      if (stray !== undefined) throw new Unshowable(`the field ${stray}`);
      for (const [name, one] of fields) one.write(own(values, name));
    },
    get state() {
      return each((one) => one.state);
    },
    set state(saved) {
      for (const [name, one] of fields) one.state = own(saved, name);
    },
  };
}

/** A menu of records, of which the chosen one shows its fields. They are made when first chosen. */
function oneOfRecords(members, context) {
  const made = new Map();
  const names = members.map((one, index) => [index, one.className ?? one.title ?? "Fill in"]);
  const input = h("select", { oninput: paint }, options([["", ""], ...names]));
  const body = h("div.nested");
  const at = (index) =>
    made.get(index) ?? made.set(index, record(members[index], context)).get(index);
  const chosen = () => (input.value ? at(Number(input.value)) : undefined);
  function paint() {
    body.replaceChildren(...(input.value ? [chosen().element] : []));
  }
  const fits = (value) => (_member, index) => {
    try {
      at(index).write(value);
      return true;
    } catch (error) {
      if (error instanceof Unshowable) return false;
      throw error;
    }
  };
  return {
    hasFields: true,
    element: h("div.field", {}, input, body),
    input,
    child: (name) => chosen()?.child(name),
    read(reading) {
      const value = chosen()?.read(reading);
      if (value === undefined || members.length === 1 || reading.problems) return value;
      // JSON names no class, so the runtime goes by the fields, and may take the first that fits.
      const index = Number(input.value);
      for (const [name, { default: usual }] of Object.entries(members[index].properties)) {
        if (value[name] === undefined) value[name] = usual;
      }
      const rival = members.findIndex((member) => couldBe(value, member, context.root));
      if (rival < 0 || rival >= index) return value;
      throw new Error(
        `The agent could take this for ${names[rival][1]}, which has the same fields. Its types each need a Literal field.`,
      );
    },
    write(value) {
      const index = value === undefined ? "" : members.findIndex(fits(value));
      if (index < 0) throw new Unshowable("a value that fits none of its choices");
      input.value = index;
      paint();
    },
    get state() {
      return { index: input.value, fields: chosen()?.state };
    },
    set state(saved) {
      input.value = saved?.index ?? "";
      if (input.value) chosen().state = saved.fields;
      paint();
    },
  };
}

function rows(item, context) {
  let fields = [];
  const list = h("div.stack.tight");
  const add = () => {
    const field = fieldFor(item, context, { label: "Item", present: true });
    const onclick = () => {
      fields = fields.filter((other) => other !== field);
      row.remove();
      more.focus();
      noteInput(list);
    };
    const remove = h(
      "button.quiet.square",
      { type: "button", onclick, "aria-label": "Remove" },
      icon("close"),
    );
    const row = h("div.item", {}, field.element, remove);
    fields.push(field);
    list.append(row);
    return field;
  };
  const onclick = () => {
    add().element.querySelector("input, select, textarea")?.focus();
    noteInput(list);
  };
  const more = h("button", { type: "button", onclick }, icon("plus"), "Add");
  const refill = (values, fill) => {
    fields = [];
    list.replaceChildren();
    for (const value of values) fill(add(), value);
  };
  return {
    hasFields: true,
    element: h("div.field", {}, list, h("div", {}, more)),
    child: (index) => fields[Number(index)],
    read: (reading) => (fields.length ? fields.map((one) => one.read(reading)) : undefined),
    write(values) {
      // With no rows it would send its default, which is not this empty list.
      if (values !== undefined && !(Array.isArray(values) && values.length))
        throw new Unshowable("this list");
      refill(values ?? [], (field, value) => field.write(value));
    },
    get state() {
      return fields.map((one) => one.state);
    },
    set state(saved) {
      refill(Array.isArray(saved) ? saved : [], (field, state) => (field.state = state));
    },
  };
}

export function jsonControl({ root }) {
  return hasSecrets(root) ? controls.secretly(controls.json()) : controls.json();
}

function listControl(schema, context) {
  const item = resolve(schema.items, context.root);
  if (isArtifact(item)) return files(asArtifact(context), { ...context, multiple: true });
  if (item.enum) return controls.severalChoices(item.enum);
  if (isPlainText(item) && !item.nullable) return controls.lines();
  return item.type || item.members ? rows(item, context) : jsonControl(context);
}

function textControl(schema) {
  const byFormat = {
    date: controls.date,
    "date-time": () => controls.dateAndTime({ zoned: true }),
    "date-time-local": () => controls.dateAndTime({ zoned: false }),
    time: controls.timeOfDay,
    "time-local": controls.timeOfDay,
    duration: controls.isoDuration,
    decimal: controls.number,
    password: controls.password,
  };
  return (Object.hasOwn(byFormat, schema.format) ? byFormat[schema.format] : controls.text)(schema);
}

function controlFor(schema, context, required) {
  const choices = choicesOf(schema);
  if (choices) return controls.choice(choices, schema);
  if (isArtifact(schema)) return files(asArtifact(context), context);
  if (isBytes(schema)) return files(asBase64, context);
  if (["integer", "number"].includes(schema.type)) return controls.number(schema);
  if (schema.type === "string") return textControl(schema);
  if (context.depth >= DEEPEST) return jsonControl(context);
  const inner = { ...context, depth: context.depth + 1 };
  if (schema.properties) return required ? record(schema, inner) : oneOfRecords([schema], inner);
  if (schema.members?.every((one) => one.properties && !isArtifact(one)))
    return oneOfRecords(schema.members, inner);
  return schema.type === "array" && schema.items
    ? listControl(schema, inner)
    : jsonControl(context);
}

function buildField(schema, context, { label, present, initial, asJson }) {
  const isList = schema.type === "array" && !schema.minItems;
  const isNullable = schema.nullable || schema.type === "null";
  const empty = !present ? undefined : isNullable ? null : isList ? [] : undefined;
  const required = present && empty === undefined;
  const control = asJson ? jsonControl(context) : controlFor(schema, context, required);
  const isWholeForm = context.depth === 0 && required && schema.properties && control.hasFields;
  const isPicked = control.element.matches("[type^=date], [type=time]");
  const hints = [
    !isArtifact(schema) && schema.description,
    !present && isPicked && schema.default != null && `The default is ${schema.default}.`,
    !present &&
      context.depth > 0 &&
      !("default" in schema) &&
      "Left empty, it takes the agent's default.",
  ];
  const field = new Field(control, {
    label: isWholeForm ? null : label,
    hint: hints.filter(Boolean).join(" "),
    required,
    optional: !present || isNullable || (isList && initial !== undefined),
    empty,
    implied: present ? empty : schema.default,
    initial,
  });
  return Object.assign(field, { isJson: control.isJson });
}

/**
 * `schema` is resolved. A field that must be `present` gives some value though it is empty.
 * An empty box can stand only for a plain default. Any other is filled in, so that it is in sight
 * and can be taken away.
 */
export function fieldFor(schema, context, { label, present }) {
  const { default: initial, ...bare } = schema;
  const isPlain =
    !schema.nullable &&
    (choicesOf(schema) || ["string", "integer", "number"].includes(schema.type));
  if (initial == null || isPlain) return buildField(schema, context, { label, present });
  const filled = { label, present: true, initial };
  try {
    return buildField(bare, context, filled);
  } catch (error) {
    if (!(error instanceof Unshowable)) throw error;
    return buildField(bare, context, { ...filled, asJson: true });
  }
}
