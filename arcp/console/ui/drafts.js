// What a person has typed and not yet sent. It outlasts a change of view and a reload of the tab.

import { parse } from "../protocol/json.js";

const PREFIX = `arcp-draft:${location.pathname}:`;

const inMemory = new Map();
let owner = "";

export function useDraftsOf(principal) {
  owner = principal;
}

export function forgetDrafts() {
  inMemory.clear();
  for (const key of Object.keys(sessionStorage)) {
    if (key.startsWith(PREFIX)) sessionStorage.removeItem(key);
  }
}

/** It wraps a value that may stay in memory, but must not reach the browser's storage. */
export class Secret {
  constructor(value) {
    this.value = value;
  }

  toJSON() {
    return null;
  }
}

export class Draft {
  #key;

  constructor(...names) {
    this.#key = PREFIX + JSON.stringify([owner, ...names]);
  }

  load() {
    return inMemory.get(this.#key) ?? parse(sessionStorage.getItem(this.#key) ?? "null");
  }

  save(value) {
    inMemory.set(this.#key, value);
    try {
      sessionStorage.setItem(this.#key, JSON.stringify(value));
    } catch {
      // It is too large for the storage, and an older draft must not come back in its place.
      sessionStorage.removeItem(this.#key);
    }
  }

  clear() {
    inMemory.delete(this.#key);
    sessionStorage.removeItem(this.#key);
  }
}
