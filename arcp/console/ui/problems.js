// Where failures show. That of something a person did stays until they have dealt with it.

import { newId } from "../protocol/module.js";
import { h, isInSight, reveal, update } from "./dom.js";
import { sentence } from "./format.js";
import { forget, remember } from "./tray.js";

const UNCONFIRMED = ["UNAVAILABLE", "REQUEST_TIMEOUT"];

/** Lines with the same `key` are about the same thing, so a later one clears an earlier's notice. */
export function problemLine(key = newId("problem")) {
  return h("p.problem", { role: "alert", "data-key": key });
}

export function show(problem, failure) {
  forget(problem.dataset.key);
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

/** Nothing for what the form itself has found wrong, since that was never sent. */
function noticeOf(what, { code, message, isAtFields, reason }) {
  if (UNCONFIRMED.includes(code))
    return `${what} is not confirmed, and may have been taken: ${message}.`;
  return (reason || !isAtFields) && `${what} failed: ${reason ?? message}.`;
}

export function noteLinkIsBack() {
  for (const problem of document.querySelectorAll("[data-unconfirmed]")) {
    update(problem, "The link was down, so this was not confirmed. It is back: try again.");
  }
}

/**
 * A handler that runs `work` once at a time, and shows in `problem` why `what` failed.
 * With a `link` to its job, a failure also follows a person who leaves without dealing with it.
 */
export function action(what, problem, work, { link } = {}) {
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
      if (isSeen && !failure.isAtFields) reveal(problem);
      const text = noticeOf(what, failure);
      if (text && (link || !isSeen))
        remember(problem.dataset.key, { text, link, shownIn: isSeen && problem });
    } finally {
      control.ariaBusy = busy = false;
    }
  };
}
