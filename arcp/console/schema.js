// A form for a JSON Schema. What has no natural control is typed as JSON; the runtime validates.
// A control is `{ element, read }`, and `read` gives undefined for one that was left empty.

import { h } from "./dom.js";
import { parse, plain, pretty } from "./json.js";
import { labelled, options } from "./widgets.js";

const MAX_DEPTH = 4;

/** Follow references, and see through `T | None`. */
function resolve(schema, root) {
  const { $ref, anyOf, ...rest } = schema ?? {};
  if ($ref) return resolve({ ...root.$defs?.[$ref.split("/").at(-1)], ...rest }, root);
  const others = anyOf?.filter((one) => one.type !== "null");
  return others?.length === 1 ? resolve({ ...others[0], ...rest, nullable: true }, root) : rest;
}

function textArea(attributes) {
  return h("textarea", { rows: 1, spellcheck: "false", ...attributes });
}

function placeholderOf(schema) {
  return schema.default == null ? null : plain(schema.default);
}

function choice(values, schema, required) {
  const name = (value) => (typeof value === "boolean" ? (value ? "Yes" : "No") : plain(value));
  const unset = schema.default == null ? "" : `Default (${name(schema.default)})`;
  const pairs = values.map((value, index) => [index, name(value)]);
  const element = h("select", { required }, options([["", unset], ...pairs]));
  return { element, read: () => (element.value ? values[element.value] : undefined) };
}

function numeric(schema, required) {
  const step = schema.type === "integer" ? 1 : "any";
  const limits = { min: schema.minimum, max: schema.maximum, step };
  const element = h("input", {
    type: "number",
    required,
    placeholder: placeholderOf(schema),
    ...limits,
  });
  const read = () => {
    if (!element.value) return undefined;
    return /^-?[1-9]\d*$/.test(element.value) ? parse(element.value) : Number(element.value);
  };
  return { element, read };
}

function text(schema, required) {
  const onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    event.target.form.requestSubmit();
  };
  const element = textArea({ required, onkeydown, placeholder: placeholderOf(schema) });
  return { element, read: () => element.value || undefined };
}

function lines(required) {
  const element = textArea({ rows: 2, placeholder: "One on each line" });
  const read = () => {
    const found = element.value.split("\n").filter(Boolean);
    return found.length || required ? found : undefined;
  };
  return { element, read };
}

function json(schema, required, name) {
  const element = textArea({
    class: "code",
    rows: 3,
    required,
    placeholder: placeholderOf(schema) ?? "JSON",
  });
  const read = () => {
    try {
      return element.value.trim() ? parse(element.value) : undefined;
    } catch (error) {
      throw new Error(`${name} is not JSON: ${error.message}`);
    }
  };
  return { element, read };
}

function group(schema, root, depth) {
  const fields = Object.entries(schema.properties).map(([name, inner]) => [
    name,
    field(inner, root, name, schema.required?.includes(name) ?? false, depth + 1),
  ]);
  return {
    element: h(
      "div.stack",
      {},
      fields.map(([, one]) => one.element),
    ),
    read: () => Object.fromEntries(fields.map(([name, one]) => [name, one.read()])),
  };
}

function control(schema, root, name, required) {
  const values = schema.enum ?? ("const" in schema ? [schema.const] : null);
  if (values) return choice(values, schema, required);
  if (schema.type === "boolean") return choice([true, false], schema, required);
  if (schema.type === "integer" || schema.type === "number") return numeric(schema, required);
  if (schema.type === "string") return text(schema, required);
  const item = resolve(schema.items, root);
  if (schema.type === "array" && item.type === "string") return lines(required);
  return { ...json(schema, required && Boolean(schema.type), name), isJson: true };
}

function field(written, root, name, present, depth) {
  const schema = resolve(written, root);
  const required = present && !schema.nullable;
  if (schema.properties && required && depth < MAX_DEPTH) {
    const { element, read } = group(schema, root, depth);
    return { element: depth ? h("fieldset", {}, h("legend", {}, name), element) : element, read };
  }
  const { element, read, isJson } = control(schema, root, name, required);
  const label = [name, !present && h("span.muted", {}, " optional")];
  return {
    element: labelled(label, element, schema.description),
    read: () => {
      const value = read();
      return value === undefined && present ? null : value;
    },
    isJson,
  };
}

/** Also has `toggle`, a button that switches between the form and JSON. */
export function schemaForm(schema, name) {
  const form = field(schema, schema ?? {}, name, true, 0);
  if (form.isJson) return form;
  const raw = json({}, true, name);
  const rawField = labelled(name, raw.element);
  const element = h("div", {}, form.element);
  const inForm = () => element.contains(form.element);
  const onclick = () => {
    try {
      if (inForm()) raw.element.value = pretty(form.read());
    } catch {
      // A field holds broken JSON: start from what was typed here before.
    }
    element.replaceChildren(inForm() ? rawField : form.element);
    toggle.textContent = inForm() ? "Edit as JSON" : "Back to the form";
  };
  const toggle = h("button.quiet", { type: "button", onclick }, "Edit as JSON");
  return { element, toggle, read: () => (inForm() ? form : raw).read() };
}
