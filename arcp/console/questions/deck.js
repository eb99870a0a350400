// A column of questions. One that moves takes no answer until the eye has had time to follow.

import { h } from "../ui/dom.js";
import { NOTICING, SETTLING } from "./card.js";

const NEAR = 10; // Pixels: a button that moves no further is still under the pointer.
const FAR = 20; // One that moves this far may be where another was.

/** It does not change when the person scrolls. */
function placeOf(element) {
  let top = element.getBoundingClientRect().top;
  for (let around = element; around; around = around.parentElement) top += around.scrollTop;
  return Math.round(top);
}

export class Deck {
  element = h("div.deck", { tabindex: -1 });

  #places = new Map(); // of each card's top and its buttons
  #observer = new ResizeObserver(() => this.#measure(NOTICING));

  constructor(signal) {
    this.#observer.observe(this.element);
    // A notice at the foot of the page may move it whole.
    this.#observer.observe(document.querySelector("main"));
    document.addEventListener("jump", () => this.cards.forEach((card) => card.settle()), {
      signal,
    });
    signal.addEventListener("abort", () => this.#observer.disconnect());
  }

  get cards() {
    return [...this.#places.keys()];
  }

  /** A new one goes last, where it pushes nothing aside. */
  add(card) {
    this.#places.set(card, null);
    this.element.append(card.element);
    this.#observer.observe(card.element);
  }

  /** The focus goes to its neighbour, or else to `home`. */
  remove(card, home = this.element.closest("[data-home]")) {
    const hadFocus = card.element.contains(document.activeElement);
    const next = card.element.nextElementSibling ?? card.element.previousElementSibling;
    this.#places.delete(card);
    this.#observer.unobserve(card.element);
    card.element.remove();
    if (hadFocus) (next ?? home)?.focus({ preventScroll: true });
    this.#measure(SETTLING);
  }

  /** A card that others have pushed far takes no answer for `pause`. */
  #measure(pause) {
    for (const [card, before] of this.#places) {
      const place = [card.element, card.target].map(placeOf);
      const [top, buttons] = place.map((now, index) => Math.abs(now - (before?.[index] ?? now)));
      const isPushed = top > FAR && buttons > FAR && this.#places.size > 1;
      if (before && buttons <= NEAR) continue;
      if (before) card.settle(isPushed ? pause : SETTLING);
      this.#places.set(card, place);
    }
  }
}
