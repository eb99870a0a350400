// A control with its label, its hint and its error.

import { isObject } from "../protocol/json.js";
import { h, setAttribute, update } from "../ui/dom.js";

let count = 0;

/** The fields that are wrong show why themselves. */
export class AtFields extends Error {
  isAtFields = true;

  constructor() {
    super("This was not taken, because of what is marked above.");
  }
}

/** The form has no way to show a value that was typed as JSON. */
export class Unshowable extends Error {}

/** Whether two values are the same JSON, whatever the order of their keys. */
export function isSame(first, second) {
  const sorted = (_key, value) =>
    isObject(value)
      ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)))
      : value;
  return JSON.stringify(first, sorted) === JSON.stringify(second, sorted);
}

/**
 * A control that `hasFields` reads and writes those itself, and finds one with `child(key)`.
 * Left empty, a field gives `empty`, unless it is `required`. `implied` is what that comes to.
 * It begins with the value `initial`, if it has one.
 */
export class Field {
  #control;
  #options;
  #input;
  #error = h("p.problem");

  constructor(control, options) {
    const { label, hint, required, optional } = options;
    const id = `field-${++count}`;
    const hints = [hint, control.hint].filter(Boolean).map((text) => h("p.hint", {}, text));
    const title = [label, optional && h("span.muted", {}, " optional")];
    const notes = h("div.notes", { id: `${id}-notes` }, this.#error, hints);
    [this.#control, this.#options, this.#input] = [
      control,
      options,
      control.input ?? control.element,
    ];
    this.#error.role = "alert";
    if (this.#input.labels) {
      this.element = h(
        "div.field",
        {},
        h("label.label", { for: id }, title),
        control.element,
        notes,
      );
      Object.assign(this.#input, { id, required: Boolean(required) });
    } else if (label) {
      this.element = h("fieldset.field", {}, h("legend", {}, title), notes, control.element);
      this.#input = this.element;
    } else this.element = h("div.field", {}, control.element, notes);
    this.#input.setAttribute("aria-describedby", notes.id);
    this.element.addEventListener("input", () => this.show(""));
    if (options.initial !== undefined) this.write(options.initial);
  }

  show(message) {
    update(this.#error, message);
    setAttribute(this.#input, "aria-invalid", Boolean(message) && "true");
  }

  /** `reading.problems` counts the fields that show an error. A `lenient` one needs none filled. */
  read(reading) {
    try {
      const value = this.#control.read(reading);
      if (value === undefined && this.#options.required && !reading.lenient) {
        throw new Error(
          this.#input.matches("select, [type=file]") ? "Choose one." : "Fill this in.",
        );
      }
      this.show("");
      return value === undefined ? this.#options.empty : value;
    } catch (error) {
      this.show(error.message);
      reading.problems++;
    }
  }

  /** Show just this value, or throw `Unshowable`. */
  write(value = this.#options.initial) {
    const { label, empty, implied = empty } = this.#options;
    const control = this.#control;
    const isEmpty =
      value === undefined ||
      (isSame(value, implied) && [null, "", []].some((one) => isSame(one, value)));
    control.write(isEmpty ? undefined : value);
    this.show("");
    if (isEmpty || control.hasFields) return;
    const reading = { problems: 0, lenient: true };
    const shown = this.read(reading);
    // A box may hold wrong text or a wrong number, since it then shows the error and sends nothing.
    const isShown = reading.problems
      ? ["string", "number"].includes(typeof value)
      : (control.isSame ?? isSame)(shown, value);
    if (!isShown) throw new Unshowable(`the value of ${label}`);
  }

  /** Show `message` at the deepest field along `path`. Returns whether any has a place for it. */
  showAt(path, message) {
    const [key, ...rest] = path;
    if (path.length && this.#control.child?.(key)?.showAt(rest, message)) return true;
    if (!this.#options.label) return false;
    const item = /^\d+$/.test(key) && !this.#control.hasFields ? `Item ${Number(key) + 1}: ` : "";
    this.show(item + message);
    return true;
  }

  get state() {
    return this.#control.state;
  }

  set state(saved) {
    if (saved == null) this.write();
    else this.#control.state = saved;
  }
}
