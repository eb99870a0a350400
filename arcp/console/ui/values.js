// JSON for people who do not read JSON. Whatever is left out says so.

import { artifactsIn, isArtifactRef } from "../protocol/artifacts.js";
import { isObject, parse, plain } from "../protocol/json.js";
import { fromBase64 } from "../protocol/module.js";
import { h } from "./dom.js";
import { artifactButton, save } from "./files.js";
import * as format from "./format.js";
import { action, problemLine } from "./problems.js";

const MOST_VALUES = 300;
const MOST_FILES = 20;
const LONGEST_TEXT = 20_000;
const DEEPEST = 4;

const leftOut = (count, noun) => h("span.left-out", {}, `… ${format.count(count, `more ${noun}`)}`);

export function valueView(client, whole) {
  let room = MOST_VALUES;
  const some = (items, render) => {
    const shown = [];
    for (const item of items) if (room-- > 0) shown.push(render(item));
    return [shown, shown.length < items.length && leftOut(items.length - shown.length, "item")];
  };
  function view(value, depth) {
    if (isArtifactRef(value)) return artifactButton(client, value.uri);
    const isOpen =
      depth < DEEPEST && (isObject(value) || Array.isArray(value)) && Object.keys(value).length;
    if (isOpen && Array.isArray(value)) {
      return h(
        "ul",
        {},
        some(value, (one) => h("li", {}, view(one, depth + 1))),
      );
    }
    if (isOpen) {
      const row = ([key, one]) => [h("dt", {}, key), h("dd", {}, view(one, depth + 1))];
      return h("dl", {}, some(Object.entries(value), row));
    }
    const text =
      typeof value === "boolean"
        ? value
          ? "Yes"
          : "No"
        : value === ""
          ? "(empty)"
          : plain(value ?? "(none)");
    const more = text.length - LONGEST_TEXT;
    return h("span.text", {}, text.slice(0, LONGEST_TEXT), more > 0 && leftOut(more, "character"));
  }
  return h("div.value", {}, view(whole, 0));
}

/** Buttons for the artifacts that a text names. */
export function attachments(client, text) {
  const uris = artifactsIn(text).slice(0, MOST_FILES);
  return (
    uris.length > 0 &&
    h(
      "div.attachments",
      {},
      uris.map((uri) => artifactButton(client, uri)),
    )
  );
}

/** Resolves with an element, which may show a refusal, or with null for an empty input. */
export function inputView(client, id) {
  return readInput(client, id).catch((failure) => {
    if (failure.retryable) throw failure;
    return h("p.muted", {}, format.sentence(failure.message));
  });
}

async function readInput(client, id) {
  const { data = "", size } = await client.inputPiece(id, 0);
  const bytes = fromBase64(data);
  const text = new TextDecoder().decode(bytes);
  if (["", "null", "{}"].includes(text)) return null;
  const isWhole = bytes.length === size;
  const view = valueView(client, isWhole ? parse(text) : text);
  if (!isWhole || view.querySelector(".left-out")) {
    const problem = problemLine();
    const onclick = action("A download", problem, async () =>
      save(await client.fetchInput(id), `${id}-input.json`),
    );
    const label = `Download the whole input (${format.bytes(size)})`;
    view.prepend(h("button", { type: "button", onclick }, label), problem);
  }
  return view;
}
