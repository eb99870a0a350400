// Starting a job.

import { h, update } from "./dom.js";
import * as route from "./route.js";
import { schemaForm } from "./schema.js";
import { randomId } from "./session.js";
import { action, labelled, options, problemLine } from "./widgets.js";

function readLease(grants, budget) {
  const lease = new Map();
  const add = (namespace, pattern) =>
    lease.set(namespace, [...(lease.get(namespace) ?? []), pattern]);
  for (const line of grants.split("\n").filter((one) => one.trim())) {
    const [, namespace, pattern] = /^\s*([^=\s]+)\s*=\s*(\S.*?)\s*$/.exec(line) ?? [];
    if (!namespace) throw new Error(`a grant looks like fs.read=/data/**, not ${line}`);
    add(namespace, pattern);
  }
  for (const amount of budget.split(/[\s,]+/).filter(Boolean)) add("cost.budget", amount);
  return Object.fromEntries(lease);
}

function limitFields() {
  const grants = h("textarea.code", {
    rows: 2,
    placeholder: "fs.read=/data/**",
    spellcheck: "false",
  });
  const budget = h("input", { placeholder: "USD:5" });
  const [expiry, runtime] = [0, 1].map(() =>
    h("input", { type: "number", min: 0, step: "any", placeholder: "seconds" }),
  );
  const seconds = ({ value }) => (value ? Number(value) : undefined);
  return {
    element: h(
      "fieldset.stack",
      {},
      h("legend", {}, "Authority and limits"),
      labelled("Grants", grants, "A namespace and a pattern on each line."),
      h(
        "div.columns",
        {},
        labelled("Budget", budget),
        labelled("Lease expires in", expiry),
        labelled("Longest run", runtime),
      ),
    ),
    read: () => ({
      lease_request: readLease(grants.value, budget.value),
      lease_constraints: expiry.value ? { expires_in: seconds(expiry) } : undefined,
      max_runtime_sec: seconds(runtime),
    }),
  };
}

export function submitView(client, wanted) {
  const title = h("h2", {}, "New job");
  const offers = new Map(
    client.agents.flatMap((agent) =>
      // The runtime describes only an agent's default version.
      agent.versions.map((version) =>
        version === agent.default ? [agent.name, agent] : [`${agent.name}@${version}`, {}],
      ),
    ),
  );
  if (!offers.size)
    return h("div.page", {}, title, h("p.muted", {}, "This runtime offers you no agents."));

  let input, attempt;
  const [about, fields, toggle, problem] = [h("p.muted.about"), h("div"), h("span"), problemLine()];
  const limits = limitFields();
  const agent = h(
    "select",
    { "data-focus": true, onchange: choose },
    options([...offers.keys()].map((id) => [id, id])),
  );

  function choose() {
    const { description, input_schema: schema } = offers.get(agent.value);
    input = schemaForm(schema, "Input");
    update(about, description);
    update(problem, "");
    fields.replaceChildren(input.element);
    toggle.replaceChildren(input.toggle ?? "");
  }

  const onsubmit = action(problem, async () => {
    const request = { agent: agent.value, input: input.read(), ...limits.read() };
    // A second try of the same request keeps its key, in case the first was accepted unheard.
    const text = JSON.stringify(request);
    if (attempt?.text !== text) attempt = { text, key: `key_${randomId()}` };
    route.go("jobs", (await client.submit({ ...request, idempotency_key: attempt.key })).job_id);
  });

  if (offers.has(wanted)) agent.value = wanted;
  choose();
  return h(
    "div.page.narrow",
    {},
    title,
    h(
      "form.card.stack.padded",
      { onsubmit, "aria-label": "New job" },
      labelled("Agent", agent),
      about,
      fields,
      limits.element,
      problem,
      h("div.buttons", {}, h("button.primary", {}, "Submit"), toggle),
    ),
  );
}
