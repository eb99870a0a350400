// A job's open questions, each with a form for its answer.

import { h, reconcile } from "./dom.js";
import { schemaForm } from "./schema.js";
import { action, problemLine } from "./widgets.js";

function questionForm({ message, schema }, send) {
  const problem = problemLine();
  const input = schema?.type === "boolean" ? null : schemaForm(schema, "Answer");
  const buttons = input
    ? [h("button.primary", {}, "Send answer"), input.toggle]
    : [h("button.primary", { value: "yes" }, "Yes"), h("button", { value: "no" }, "No")];
  const onsubmit = action(problem, ({ submitter }) =>
    send(input ? input.read() : submitter.value === "yes"),
  );
  return h(
    "form.callout.question",
    { onsubmit, "data-status": "input_required", "aria-label": "Question", "data-brief": !input },
    h("div", {}, h("h3", {}, "Waiting for your answer"), h("p.prompt", {}, message)),
    input?.element,
    h("div.buttons", {}, buttons),
    problem,
  );
}

export function questionsPanel(client, id, onAnswered) {
  const element = h("div.stack");
  const create = (feed, questionId) =>
    questionForm(feed.questions.get(questionId), async (value) => {
      await client.answer(id, questionId, value);
      onAnswered();
    });
  const paint = (job, feed) => {
    const open = (job.questions ?? []).filter((questionId) => feed.questions.has(questionId));
    element.hidden = !open.length;
    reconcile(element, open, (questionId) => create(feed, questionId));
  };
  return { element, paint };
}
