// Text that grows at its end. Only what is new is added to the page, so a selection survives.

import { h } from "./dom.js";

export const LONGEST_TEXT = 200_000; // At least this many of the last characters are kept.
const BLOCK = 4000; // A browser lays a block out again whole, so text is cut at lines into these.

const isSecondHalf = (text, index) => (text.charCodeAt(index) & 0xfc00) === 0xdc00;

export class GrowingText {
  text = "";
  start = 0; // This many characters before `text` are no longer kept.
  revision = 0; // It rises when anything changes but the ends.

  append(text) {
    this.text += text;
    if (this.text.length <= 1.5 * LONGEST_TEXT) return;
    let cut = this.text.length - LONGEST_TEXT;
    if (isSecondHalf(this.text, cut)) cut--;
    [this.text, this.start] = [this.text.slice(cut), this.start + cut];
  }

  replace(text) {
    this.text = "";
    this.revision++;
    this.append(text);
  }
}

/** Returns a function that brings `element` up to date. */
export function showGrowing(element, source) {
  let revision, start, end, last;
  return () => {
    if (revision !== source.revision || end < source.start) {
      [revision, start, end, last] = [source.revision, source.start, source.start, null];
      element.replaceChildren();
    }
    for (let fresh = source.text.slice(end - source.start); fresh;) {
      if (!last || (last.length >= BLOCK && last.data.endsWith("\n"))) {
        element.append(h("div", {}, (last = new Text())));
      }
      const cut = fresh.indexOf("\n", BLOCK - last.length) + 1 || fresh.length;
      last.appendData(fresh.slice(0, cut));
      fresh = fresh.slice(cut);
    }
    end = source.start + source.text.length;
    while (start < source.start) {
      const first = element.firstChild.firstChild;
      const count = Math.min(first.length, source.start - start);
      if (count < first.length) first.deleteData(0, count);
      else element.firstChild.remove();
      start += count;
    }
  };
}
