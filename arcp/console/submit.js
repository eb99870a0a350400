// Starting a job.

import { h, update } from "./dom.js";
import { currencyOf } from "./money.js";
import * as route from "./route.js";
import { schemaForm } from "./schema.js";
import { randomId } from "./session.js";
import { action, grantRow, labelled, options, problemLine } from "./widgets.js";

const BUDGET = "cost.budget";

const amounts = (text) => text.split(/[\s,]+/).filter(Boolean);

function readLease(grants, budget) {
  const lease = new Map();
  const add = (namespace, pattern) =>
    lease.set(namespace, [...(lease.get(namespace) ?? []), pattern]);
  for (const line of grants.split("\n").filter((one) => one.trim())) {
    const [, namespace, pattern] = /^\s*([^=\s]+)\s*=\s*(\S.*?)\s*$/.exec(line) ?? [];
    if (!namespace) throw new Error(`a grant looks like fs.read=/data/**, not ${line}`);
    add(namespace, pattern);
  }
  for (const amount of amounts(budget)) add(BUDGET, amount);
  return Object.fromEntries(lease);
}

/** Add `needs` to the fields, where an amount that is typed wins. Returns what it added. */
function fillIn(needs, grants, budget) {
  const { [BUDGET]: money = [], ...rest } = needs;
  const typed = grants.value.split("\n").filter((line) => line.trim());
  const lines = Object.entries(rest).flatMap(([name, all]) => all.map((one) => `${name}=${one}`));
  // A pattern with a line break in it would be read back as several grants.
  const all = new Set([...typed, ...lines.filter((line) => !/[\r\n]/.test(line))]);
  grants.value = [...all].join("\n");
  grants.rows = Math.max(2, Math.min(8, all.size));
  const inGrants = typed.flatMap((line) => /^\s*cost\.budget\s*=\s*(\S+)/.exec(line)?.[1] ?? []);
  const own = new Set([...amounts(budget.value), ...inGrants].map(currencyOf));
  const added = money.filter((amount) => !own.has(currencyOf(amount)));
  budget.value = [...amounts(budget.value), ...added].join(" ");
  return [...[...all].filter((line) => !typed.includes(line)), ...added];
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
  const asked = h("div.needs", { role: "group", "aria-label": "What the agent needs" });
  let filled = [];
  const showNeeds = (needs = {}) => {
    // What was filled in for one agent must not go to the next.
    const isOwn = (entry) => !filled.includes(entry);
    grants.value = grants.value.split("\n").filter(isOwn).join("\n");
    budget.value = amounts(budget.value).filter(isOwn).join(" ");
    filled = [];
    const onclick = () => filled.push(...fillIn(needs, grants, budget));
    asked.hidden = !Object.keys(needs).length;
    asked.replaceChildren(
      h(
        "div.split",
        {},
        h("span.label", {}, "The agent asks for"),
        h("button", { type: "button", onclick }, "Grant these"),
      ),
      ...Object.entries(needs).map(grantRow),
    );
  };
  const seconds = ({ value }) => (value ? Number(value) : undefined);
  return {
    element: h(
      "fieldset.stack",
      {},
      h("legend", {}, "Authority and limits"),
      asked,
      labelled("Grants", grants, "A namespace and a pattern on each line."),
      h(
        "div.columns",
        {},
        labelled("Budget", budget),
        labelled("Lease expires in", expiry),
        labelled("Longest run", runtime),
      ),
    ),
    showNeeds,
    read: () => ({
      lease_request: readLease(grants.value, budget.value),
      lease_constraints: expiry.value ? { expires_in: seconds(expiry) } : undefined,
      max_runtime_sec: seconds(runtime),
    }),
  };
}

function needsOf({ needs, needs_by_version: others = {} }, version) {
  return Object.hasOwn(others, version) ? others[version] : needs;
}

export function submitView(client, wanted) {
  const title = h("h2", {}, "New job");
  const offers = new Map(
    client.agents.flatMap((agent) =>
      // The runtime describes only an agent's default version, but has the needs of each.
      agent.versions.map((version) =>
        version === agent.default
          ? [agent.name, agent]
          : [`${agent.name}@${version}`, { needs: needsOf(agent, version) }],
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
    const { description, input_schema: schema, needs } = offers.get(agent.value);
    input = schemaForm(schema, "Input");
    limits.showNeeds(needs);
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
