// Failures that the person may not have seen where they happened. Each stays until it is dismissed,
// through a change of view and a reload.

import { h, reconcile } from "./dom.js";
import { Draft } from "./drafts.js";

export const tray = h("div.tray");

// Each has a `text` and perhaps a `link`. One that has `shownIn` waits until that leaves the page.
const notices = new Map();

function noticeView(key) {
  const { text, link } = notices.get(key);
  const words = h("p", {}, text, link && [" ", h("a.link", { href: link }, "Open the job")]);
  const dismiss = h("button", { onclick: () => forget(key) }, "Dismiss");
  return h("div.callout.split", { role: "alert", "data-status": "error" }, words, dismiss);
}

export function paintTray() {
  const due = [...notices.keys()].filter((key) => !notices.get(key).shownIn?.isConnected);
  reconcile(tray, due, noticeView);
  new Draft("tray").save(Array.from(notices, ([key, { text, link }]) => [key, { text, link }]));
}

/** Call it once the drafts are those of whoever has signed in. */
export function restoreTray() {
  notices.clear();
  for (const [key, notice] of new Draft("tray").load() ?? []) notices.set(key, notice);
  paintTray();
}

export function remember(key, notice) {
  forget(key);
  notices.set(key, notice);
  paintTray();
}

export function forget(key) {
  if (notices.delete(key)) paintTray();
}
