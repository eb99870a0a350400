// One value, edited in fields or as JSON. What is sent is always what is in sight.

import { pretty } from "../protocol/json.js";
import { h } from "../ui/dom.js";

import { sentence } from "../ui/format.js";
import * as controls from "./controls.js";
import { Field, Unshowable } from "./field.js";
import { fieldFor } from "./fields.js";
import { hasSecrets, resolve } from "./schema.js";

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
function problemsIn({ message }) {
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

export class Editor {
  element = h("div");
  /** The button that switches between the fields and JSON. */
  toggle = h("button.quiet", { type: "button", onclick: () => this.#switch() });

  #fields;
  #json;
  #shown;
  #uploads = new Set();

  /** Unless it is `present`, an empty one gives undefined. `noFiles` says why it takes none. */
  constructor(client, written, { label, present = true, noFiles }) {
    const root = written ?? {};
    const context = { client, root, noFiles, uploads: this.#uploads, depth: 0 };
    const schema = resolve(root, root);
    this.#fields = fieldFor({ ...schema, className: schema.className ?? schema.title }, context, {
      label,
      present,
    });
    this.#json = new Field(
      hasSecrets(root) ? controls.secretly(controls.json()) : controls.json(),
      { label: `${label} as JSON`, required: present },
    );

    this.toggle.hidden = Boolean(this.#fields.isJson);
    this.#show(this.#fields);
  }

  #show(field) {
    this.#shown = field;
    this.element.replaceChildren(field.element);
    this.toggle.textContent = field === this.#json ? "Back to the form" : "Edit as JSON";
  }

  #switch() {
    const reading = { problems: 0, lenient: true };
    const value = this.#shown.read(reading);
    if (reading.problems) return;
    if (this.#shown === this.#fields) {
      this.#json.state = pretty(value);
      this.#show(this.#json);
    } else {
      try {
        this.#fields.write(value);
        this.#show(this.#fields);
      } catch (error) {
        if (!(error instanceof Unshowable)) throw error;
        return this.#json.show(
          `The form cannot show ${error.message}. Change it, or send it as JSON.`,
        );
      }
    }
    this.element.dispatchEvent(new Event("input", { bubbles: true }));
  }

  /** Resolves once every chosen file is stored. */
  async settled() {
    while (this.#uploads.size) await Promise.all(this.#uploads);
  }

  read(reading) {
    return this.#shown.read(reading);
  }

  /** Show the runtime's refusal at the fields that it names. Returns whether all of it is there. */
  showRefusal(failure) {
    const problems = problemsIn(failure);
    if (!problems.length) return false;
    if (this.#shown === this.#json) return this.#json.showAt([], sentence(failure.message));
    return problems.map(([path, text]) => this.#fields.showAt(path, text)).every(Boolean);
  }

  get state() {
    return {
      fields: this.#fields.state,
      json: this.#shown === this.#json ? this.#json.state : null,
    };
  }

  set state(saved) {
    this.#fields.state = saved?.fields;
    this.#json.state = saved?.json;
    // JSON that may hold a secret does not outlast a reload, but the fields that it came from do.
    this.#show(saved?.json != null ? this.#json : this.#fields);
  }
}
