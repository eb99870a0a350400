// A column of questions. One that moves takes no answer until the eye has had time to follow.

import { h } from "../ui/dom.js";

/** It does not change when the person scrolls. */
function placeOf(element) {
  let top = element.getBoundingClientRect().top;
  for (let around = element; around; around = around.parentElement) top += around.scrollTop;
  return Math.round(top);
}

export class Deck {
  element = h("div.deck", { tabindex: -1 });

  #places = new Map(); // of each card's buttons
  #observer = new ResizeObserver(() => this.#measure());

  constructor(signal) {
    this.#observer.observe(this.element);
    // A banner above the view moves it whole.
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
    this.#measure();
  }

  #measure() {
    for (const [card, before] of this.#places) {
      const place = placeOf(card.target);
      if (before !== null && Math.abs(place - before) > 2) card.settle();
      this.#places.set(card, place);
    }
  }
}
