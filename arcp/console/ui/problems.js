// Where failures show. That of something a person did stays until they have dealt with it.

import { h, isInSight, reveal, update } from "./dom.js";
import { sentence } from "./format.js";
import { forget, remember } from "./tray.js";

const UNCONFIRMED = ["UNAVAILABLE", "REQUEST_TIMEOUT"];

const remembered = new WeakMap(); // the words that the tray has for each line

export function problemLine() {
  return h("p.problem", { role: "alert" });
}

export function show(problem, failure) {
  forget(remembered.get(problem));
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

/**
 * A handler that runs `work` once at a time, and shows in `problem` why `what` failed.
 * A `lasting` failure also follows a person who leaves the view without dealing with it.
 */
export function action(what, problem, work, { lasting = false } = {}) {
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
      // The page never jumps to a failure that the person has scrolled away from.
      const isSeen = isInSight(event.submitter?.checkVisibility() ? event.submitter : control);
      show(problem, failure);
      if (failure.isAtFields) return;
      if (isSeen) reveal(problem);
      remembered.set(problem, `${what} failed: ${failure.reason ?? failure.message}`);
      if (lasting || !isSeen) remember(remembered.get(problem), isSeen ? problem : null);
    } finally {
      control.ariaBusy = busy = false;
    }
  };
}
