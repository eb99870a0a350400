// One question, with the form for its answer. The form serves that question and no other.

import { Editor } from "../forms/editor.js";
import { carefulForm, keepDraft, sendForm } from "../forms/form.js";
import { h, isTouchScreen, setAttribute, update } from "../ui/dom.js";
import { Draft } from "../ui/drafts.js";
import * as format from "../ui/format.js";
import { action, problemLine, show } from "../ui/problems.js";
import * as route from "../ui/route.js";
import { attachments } from "../ui/values.js";
import { STATUSES } from "../ui/widgets.js";
import { ANSWERED, ASKED } from "./log.js";
import { outcomeView } from "./outcome.js";

/** For this many ms after a question appears or moves, a click was meant for something else. */
export const SETTLING = 700;
export const AFTER_A_PRESS = 1400;
/** For this long someone may still aim at a question whose place another has taken. */
export const NOTICING = 3000;

const TOO_LATE = /has ended as|has no open question/;

/** A question that is asked again in other words or with another type is another question. */
const wordingOf = ({ body }) => JSON.stringify([body.request_id, body.message, body.schema]);

/** The events that ask those of the questions `ids` which none of `cards` shows. */
export function unshown(log, ids, cards) {
  const shown = new Set(Array.from(cards, (card) => card.wording));
  return ids
    .map((id) => log.latest(id))
    .filter((event) => event?.body.phase === ASKED && !shown.has(wordingOf(event)));
}

export class QuestionCard {
  /** Whether the person has begun on it, and so must be told what became of it. */
  touched = false;
  /** Whether the runtime has taken this form's answer. */
  taken = false;
  /** When it was closed, by `performance.now`, or null while it is open. */
  closedAt = null;

  #client;
  #draft;
  #buttons;
  #timer;
  #settledAt = 0;
  #title = h("h3");
  #controls = h("fieldset.answer");
  #outcome = h("div.outcome", { role: "status" });
  #problem;
  #sending = h("span.muted", { role: "status" });
  #dismiss;

  /** `about` is shown between the question and its form. */
  constructor(client, job, event, { about, onAnswered, onDismissed }) {
    const { request_id: id, message, schema } = event.body;
    Object.assign(this, { id, wording: wordingOf(event) });
    [this.#client, this.#draft] = [client, new Draft("answer", job.job_id, id)];
    this.#problem = problemLine(`${job.job_id}/${id}`);
    const noFiles =
      job.principal !== client.principal && `the job can read only ${job.principal}'s files`;
    const editor =
      schema?.type === "boolean" ? null : new Editor(client, schema, { label: "Answer", noFiles });
    const answer = action(
      `Your answer to “${format.shortened(message, 80)}”`,
      this.#problem,
      async ({ submitter }) => {
        const words = editor ? "Your answer" : `Your answer, ${submitter.textContent},`;
        const send = (value) => client.answer(job.job_id, id, value);
        this.touched = true;
        update(this.#sending, `${words} is being sent…`);
        try {
          if (editor) await sendForm(this.element, editor, (reading) => editor.read(reading), send);
          else await send(submitter.value === "yes");
          this.#took(`${words} is taken.`);
        } catch (failure) {
          throw failure.code && !failure.retryable ? refusal(words, failure) : failure;
        } finally {
          update(this.#sending, "");
          onAnswered();
        }
      },
      { link: route.link("jobs", job.job_id) },
    );
    const onsubmit = (submit) =>
      this.#timer || this.taken ? submit.preventDefault() : answer(submit);
    this.#buttons = editor
      ? [h("button.primary", {}, "Send answer")]
      : [h("button.primary", { value: "yes" }, "Yes"), h("button", { value: "no" }, "No")];
    this.#controls.append(
      editor?.element ?? "",
      h("div.buttons", {}, this.#buttons, editor?.toggle, this.#sending),
    );
    const dismiss = () => {
      if (this.#timer) return;
      show(this.#problem, null);
      onDismissed();
    };
    this.#dismiss = h("button", { type: "button", onclick: dismiss }, "Dismiss");
    // A burst of taps is one gesture, however long it lasts.
    const onpointerdown = ({ target }) =>
      this.#timer && target.closest("button[aria-disabled]") && this.settle(AFTER_A_PRESS);
    this.element = carefulForm(
      ".callout.question",
      {
        onsubmit,
        onpointerdown,
        oninput: () => (this.touched = true),
        "aria-label": "Question",
        "aria-description": format.shortened(message, 500),
        tabindex: -1,
      },
      h("div", {}, h("div.split", {}, this.#title, this.#dismiss), h("p.prompt", {}, message)),
      attachments(client, message),
      about,
      this.#controls,
      this.#problem,
      this.#outcome,
    );
    if (editor) keepDraft(this.element, this.#draft, { editor });
    this.settle();
  }

  get isOpen() {
    return this.closedAt === null;
  }

  /** Whether an answer is on its way, or has failed and the person has yet to dismiss that. */
  get needsAttention() {
    return Boolean(this.#problem.textContent || this.#sending.textContent);
  }

  /** The element whose place on the page matters. */
  get target() {
    return this.isOpen ? this.#buttons[0] : this.#dismiss;
  }

  /** No key that is pressed there can send an answer by accident. */
  get entrance() {
    const first = this.#controls.querySelector("input, select, textarea");
    const isTyped = first?.matches("textarea") && first.checkVisibility();
    return isTyped && !isTouchScreen() ? first : this.element;
  }

  /** Take no press for a moment. */
  settle(ms = SETTLING) {
    const buttons = [...this.#buttons, this.#dismiss];
    const mark = (busy) =>
      buttons.forEach((one) => setAttribute(one, "aria-disabled", busy && "true"));
    this.#settledAt = Math.max(this.#settledAt, performance.now() + ms);
    clearTimeout(this.#timer);
    mark(true);
    this.#timer = setTimeout(() => mark((this.#timer = null)), this.#settledAt - performance.now());
  }

  #took(words) {
    this.taken = true;
    this.#draft.clear();
    this.#close("success", "Answered", words, () => h("p", {}, words));
  }

  /** `latest` is the question's newest event, if the log has one. */
  paint(job, latest) {
    const isReworded = latest?.body.phase === ASKED && wordingOf(latest) !== this.wording;
    if (latest && latest.body.phase !== ASKED) {
      const isAnswered = latest.body.phase === ANSWERED;
      const isMine = isAnswered && latest.body.by === this.#client.principal;
      // The runtime's reply was lost, but the log tells what became of the answer.
      if (this.#problem.hasAttribute("data-unconfirmed"))
        show(this.#problem, isMine ? null : new Error("Your answer was not taken."));
      const title = isAnswered ? "Answered" : "Withdrawn";
      this.#close(isMine ? "success" : "cancelled", title, latest.ts, () =>
        outcomeView(this.#client, latest),
      );
    } else if (this.taken) {
      // The listing is older than the answer.
    } else if (!isReworded && job.questions?.includes(this.id)) this.#open(job);
    else {
      const why = isReworded ? "The agent now asks this differently." : whyClosed(job);
      this.#close("cancelled", "No longer open", why, () => h("p", {}, why));
    }
  }

  #open(job) {
    const [isMine, approvers] = [job.answerable?.includes(this.id), job.approvers?.[this.id]];
    const others = approvers?.filter((name) => name !== this.#client.principal) ?? [];
    const names = isMine
      ? ["your answer", ...others.map((name) => `${name}'s`)]
      : (approvers ?? [job.principal]);
    if (!this.isOpen) this.settle();
    this.closedAt = null;
    update(this.#title, `Waiting for ${format.shortened(format.anyOf(names), 200)}`);
    update(this.#outcome, "");
    this.element.dataset.status = "input_required";
    this.#controls.hidden = !isMine;
    this.#controls.disabled = false;
    this.#dismiss.hidden = true;
  }

  #close(status, title, state, render) {
    const { element } = this;
    if (this.isOpen) {
      // It keeps its height, so that no other question moves to where the pointer is.
      element.style.minHeight = `${element.offsetHeight}px`;
      if (this.#controls.contains(document.activeElement)) element.focus({ preventScroll: true });
      this.closedAt = performance.now();
      this.settle();
    }
    update(this.#title, title);
    update(this.#outcome, state, render);
    element.dataset.status = status;
    // What was typed and not taken stays in sight.
    this.#controls.hidden = this.taken || !this.touched || this.#buttons.length > 1;
    this.#controls.disabled = true;
    this.#dismiss.hidden = false;
  }
}

function refusal(words, { message }) {
  const reason = TOO_LATE.test(message) ? "the question was no longer open" : message;
  return Object.assign(new Error(`${words} was not taken: ${reason}.`), { reason });
}

function whyClosed({ status, finished_at: ended }) {
  if (!status) return "The job is gone.";
  return ended
    ? `The job has ended: ${STATUSES[status].toLowerCase()}.`
    : "The job does not wait for this now.";
}
