// One value, edited in fields or as JSON. What is sent is always what is in sight.

import { pretty } from "../protocol/json.js";
import { h, noteInput } from "../ui/dom.js";
import { sentence } from "../ui/format.js";
import { Field, Unshowable } from "./field.js";
import { fieldFor, jsonControl } from "./fields.js";
import { problemsIn } from "./refusals.js";
import { resolve } from "./schema.js";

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
    this.#fields = fieldFor(resolve(root, root), context, { label, present });
    this.#json = new Field(jsonControl(context), { label: `${label} as JSON`, required: present });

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
    noteInput(this.element);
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
