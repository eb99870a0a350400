// Failures that the person may not have seen where they happened. Each stays until it is dismissed,
// through a change of view and a reload.

import { h, reconcile } from "./dom.js";
import { Draft } from "./drafts.js";

export const tray = h("div.tray");

const notices = new Map(); // by text; each has the element that shows it too, while one does

export function paintTray() {
  const create = (text) => {
    const dismiss = h("button", { onclick: () => forget(text) }, "Dismiss");
    return h(
      "div.callout.split",
      { role: "alert", "data-status": "error" },
      h("p", {}, text),
      dismiss,
    );
  };
  reconcile(
    tray,
    [...notices.keys()].filter((text) => !notices.get(text)?.isConnected),
    create,
  );
  new Draft("tray").save([...notices.keys()]);
}

/** Call it once the drafts are those of whoever has signed in. */
export function restoreTray() {
  notices.clear();
  for (const text of new Draft("tray").load() ?? []) notices.set(text, null);
  paintTray();
}

/** With `shownIn`, it comes to the tray only once that element has left the page. */
export function remember(text, shownIn = null) {
  notices.set(text, shownIn);
  paintTray();
}

export function forget(text) {
  if (notices.delete(text)) paintTray();
}
