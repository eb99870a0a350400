// Starting a job.

import { Editor } from "../forms/editor.js";
import { carefulForm, keepDraft, keyFor, sendForm } from "../forms/form.js";
import { labelFor } from "../forms/schema.js";
import { Terms } from "../forms/terms.js";
import { h, update } from "../ui/dom.js";
import { Draft } from "../ui/drafts.js";
import { poll } from "../ui/polling.js";
import { action, problemLine, showPolled } from "../ui/problems.js";
import * as route from "../ui/route.js";
import { labelled, offer, pageHeader } from "../ui/widgets.js";
import { offersOf } from "./agents.js";

function inputEditor(client, agent) {
  const { input_schema: schema, input_name: name, input_default: usual } = agent;
  const label = name ? labelFor(name, {}) : "Input";
  const written = usual === undefined ? schema : { ...schema, default: usual };
  return new Editor(client, written, { label, present: !agent.input_optional });
}

function jobForm(client, name, agent, signal) {
  const [draft, attempt] = [new Draft("new", name), new Draft("submit", name)];
  const [editor, terms, problem] = [
    inputEditor(client, agent),
    new Terms(agent.needs),
    problemLine(),
  ];
  const takesInput = agent.input_schema?.type !== "null";
  const fields = {
    settled: () => editor.settled(),
    showRefusal: (failure) => editor.showRefusal(failure) || terms.showRefusal(failure),
  };
  const read = (reading) => ({ agent: name, input: editor.read(reading), ...terms.read(reading) });
  const send = (request) =>
    client.submit({ ...request, idempotency_key: keyFor(attempt, "key", request) });
  const onsubmit = action(`The new job of ${name}`, problem, async () => {
    const accepted = await sendForm(form, fields, read, send);
    for (const one of [draft, attempt]) one.clear();
    if (!signal.aborted) route.go(route.link("jobs", accepted.job_id));
  });
  const form = carefulForm(
    ".stack",
    { onsubmit, "aria-label": "New job" },
    h("p.muted.about", {}, agent.description),
    takesInput ? editor.element : h("p.muted", {}, "This agent takes no input."),
    terms.element,
    problem,
    h("div.buttons", {}, h("button.primary", {}, "Submit"), takesInput && editor.toggle),
  );
  keepDraft(form, draft, { editor, terms });
  return form;
}

export function submitView({ client, signal, name }) {
  const [body, problem] = [h("div"), problemLine()];
  const onchange = () => route.replace(route.link("new", select.value));
  const select = h("select", { "data-focus": true, onchange });

  function paintOffers() {
    const offers = client.agents.flatMap(offersOf).map((one) => [one, one]);
    offer(
      select,
      offers,
      name ?? "",
      name ?? (offers.length ? "Choose an agent" : "This runtime offers you no agents"),
    );
  }

  paintOffers();
  // A deploy may change the agent. Its form is then made again, and filled from the draft.
  poll(client, 5000, signal, async () => {
    let failure = null;
    try {
      const agent = name && (await client.describe(name));
      update(body, agent, () => agent && jobForm(client, name, agent, signal));
    } catch (error) {
      failure = error;
    }
    paintOffers();
    showPolled(client, problem, failure);
  });
  const content = h("div.card.stack.padded", {}, labelled("Agent", select), problem, body);
  return h("div.page.narrow", {}, pageHeader("New job"), content);
}
