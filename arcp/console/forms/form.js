// What all forms do: they keep what was typed, and are sent only on purpose.

import { newId } from "../protocol/module.js";
import { h, isInSight, moveFocusTo } from "../ui/dom.js";
import { AtFields } from "./field.js";
import { inPlainWords } from "./refusals.js";

/** Enter never sends it from a field. Its button does, and so does Ctrl or ⌘ with Enter. */
export function carefulForm(selector, attributes, ...children) {
  const onkeydown = (event) => {
    const { key, target, currentTarget: form } = event;
    if (key !== "Enter" || event.isComposing) return;
    const sends = event.ctrlKey || event.metaKey;
    const isTyping = target.matches("input:not([type=file]), select");
    if (sends || isTyping || (event.repeat && target.matches("button"))) event.preventDefault();
    // A choice between Yes and No has no button that goes without saying.
    if (sends && !event.repeat) form.querySelector("button:not([type], [value])")?.click();
  };
  // The first click of a double one may have been meant for what stood here before.
  const onclick = (event) => {
    if (event.detail > 1 && event.target.closest("button")?.type === "submit")
      event.preventDefault();
  };
  return h(`form${selector}`, { novalidate: true, onkeydown, onclick, ...attributes }, children);
}

/** Fill the `parts`, each with a `state`, from the draft, and save them whenever `form` changes. */
export function keepDraft(form, draft, parts) {
  const saved = draft.load();
  for (const [name, part] of Object.entries(parts)) if (saved) part.state = saved[name];
  form.addEventListener("input", () => {
    if (!form.isConnected) return; // An upload has outlasted its form.
    const states = Object.entries(parts).map(([name, part]) => [name, part.state]);
    draft.save(Object.fromEntries(states));
  });
}

function atFields(form, reason) {
  const wrong = form.querySelector("[aria-invalid]");
  if (isInSight(form))
    moveFocusTo(wrong?.labels ? wrong : wrong?.querySelector("input, select, textarea, button"));
  return Object.assign(new AtFields(), { reason });
}

/** Call `send` with what `read` gives, unless a field is wrong. A refusal goes to its fields. */
export async function sendForm(form, editor, read, send) {
  await editor.settled();
  const reading = { problems: 0 };
  const value = read(reading);
  if (reading.problems) throw atFields(form);
  try {
    return await send(value);
  } catch (failure) {
    throw editor.showRefusal(failure) ? atFields(form, inPlainWords(failure)) : failure;
  }
}

/**
 * The same request keeps its key until the draft is cleared, in case it was accepted unheard.
 * The draft holds a checksum and not the request, which may have secrets.
 */
export function keyFor(draft, prefix, request) {
  const text = JSON.stringify([request]);
  let sum = 0;
  for (let index = 0; index < text.length; index++)
    sum = (sum * 65599 + text.charCodeAt(index)) % 68719476731;
  if (draft.load()?.sum !== sum) draft.save({ sum, key: newId(prefix) });
  return draft.load().key;
}
