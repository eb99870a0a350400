// Reading a JSON Schema: what sort of control suits it.

import { isObject } from "../protocol/json.js";

/** Follow references, and see through `T | None`. A union keeps its `members`. */
export function resolve(schema, root, depth = 0) {
  const { $ref, anyOf, oneOf, allOf, ...rest } = isObject(schema) ? schema : {};
  const all = anyOf ?? oneOf ?? allOf;
  if (depth > 20) return {}; // An alias may refer to itself.
  if ($ref) {
    // The title of a definition is a class's name, and not the field's.
    const { title, ...defined } = root.$defs?.[$ref.split("/").at(-1)] ?? {};
    return resolve({ ...defined, className: title, ...rest }, root, depth + 1);
  }
  if (rest.enum?.includes(null)) {
    return { ...rest, enum: rest.enum.filter((one) => one !== null), nullable: true };
  }
  if (!all) return rest;
  const others = all.filter((one) => one.type !== "null");
  if (others.length < all.length) rest.nullable = true;
  if (others.length === 1) return resolve({ ...others[0], ...rest }, root, depth + 1);
  const members = others.map((one) => resolve(one, root, depth + 1));
  const types = members
    .map((one) => one.type)
    .sort()
    .join();
  if (members.every(choicesOf)) return { ...rest, enum: members.flatMap(choicesOf) };
  if (types === "integer,number") return { ...rest, type: "number" };
  // Pydantic describes a `Decimal` so. A plain `float | str` has the same form, and takes any text.
  if (types === "number,string") return { ...rest, type: "string", format: "number-or-text" };
  return { ...rest, members };
}

export function choicesOf(schema) {
  if (schema.type === "boolean" && !schema.enum && !("const" in schema)) return [true, false];
  return schema.enum ?? ("const" in schema ? [schema.const] : null);
}

export function isArtifact({ className, title, properties }) {
  return (className ?? title) === "ArtifactRef" && Boolean(properties?.uri);
}

export const isBytes = (schema) => schema.contentEncoding === "base64";

export const isPlainText = (schema) =>
  schema.type === "string" && !choicesOf(schema) && !schema.format && !isBytes(schema);

export const hasSecrets = (schema) => JSON.stringify(schema).includes('"writeOnly":true');

/** As in "Due date" for `due_date` or `dueDate`. */
export function labelFor(name, { title }) {
  const letters = (text) => text.toLowerCase().replace(/[_\s]/g, "");
  if (title && letters(title) !== letters(name)) return title;
  const words = name.replace(
    /([a-z])([A-Z][a-z])/g,
    (_, end, start) => `${end} ${start.toLowerCase()}`,
  );
  return (
    words
      .replaceAll("_", " ")
      .trim()
      .replace(/^./, (first) => first.toUpperCase()) || "Value"
  );
}

/** Whether the fields of `value` suit that record, by their names, sorts and choices. */
export function couldBe(value, { properties, required = [] }, root) {
  const suits = ([name, one]) => {
    if (one === undefined) return true;
    if (!Object.hasOwn(properties, name)) return false;
    const schema = resolve(properties[name], root);
    if (one === null) return schema.nullable || !schema.type;
    const sort = Array.isArray(one) ? "array" : typeof one;
    return (
      choicesOf(schema)?.includes(one) ??
      (!schema.type || schema.type.replace("integer", "number") === sort)
    );
  };
  return required.every((name) => value[name] !== undefined) && Object.entries(value).every(suits);
}
