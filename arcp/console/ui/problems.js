// Where failures show. That of something a person did stays until they have dealt with it.

import { h, update } from "./dom.js";
import { sentence } from "./format.js";

const UNCONFIRMED = ["UNAVAILABLE", "REQUEST_TIMEOUT"];

/** It has the failures of views that were left before the runtime answered. */
export const tray = h("div.tray");

export function problemLine() {
  return h("p.problem", { role: "alert" });
}

export function show(problem, failure) {
  const unconfirmed = UNCONFIRMED.includes(failure?.code);
  const text = failure ? sentence(failure.message) : "";
  problem.toggleAttribute("data-unconfirmed", unconfirmed);
  update(
    problem,
    unconfirmed ? `Not confirmed: ${failure.message}. It is safe to try again.` : text,
  );
}

/** For a poll: the shell's banner already reports a lost link. */
export function showPolled(client, problem, failure) {
  update(problem, failure && !client.failure ? sentence(failure.message) : "");
}

export function noteLinkIsBack() {
  for (const problem of document.querySelectorAll("[data-unconfirmed]")) {
    update(problem, "The link was down, so this was not confirmed. It is back: try again.");
  }
}

function putInTray(what, failure) {
  const dismiss = h("button", { onclick: () => notice.remove() }, "Dismiss");
  const text = h("p", {}, h("strong", {}, `${what}: `), failure.message);
  const notice = h("div.callout.split", { role: "alert", "data-status": "error" }, text, dismiss);
  tray.append(notice);
}

/** A handler that runs `work` once at a time, and shows in `problem` why `what` failed. */
export function action(what, problem, work) {
  let busy = false;
  return async (event) => {
    event.preventDefault();
    if (busy) return;
    const control = event.currentTarget;
    control.ariaBusy = busy = true;
    show(problem, null);
    try {
      await work(event);
    } catch (failure) {
      show(problem, failure);
      if (!problem.checkVisibility()) putInTray(`${what} failed`, failure);
      else if (!failure.isAtFields) problem.scrollIntoView({ block: "nearest" });
    } finally {
      control.ariaBusy = busy = false;
    }
  };
}
