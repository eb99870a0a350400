// The agents that this caller may run.

import { h } from "./dom.js";
import * as route from "./route.js";
import { agentName } from "./widgets.js";

function tile({ name, default: version, description, input_schema: schema }) {
  const fields = Object.keys(schema?.properties ?? {}).map((field) => h("code", {}, field));
  return h(
    "a.card.tile",
    route.to("new", name),
    h("h3", {}, agentName(`${name}@${version}`)),
    h("p.muted", {}, description?.split("\n\n")[0]),
    h("div.tags", {}, fields),
  );
}

export function agentsView({ agents }) {
  const lead = agents.length ? "Choose one to start a job." : "This runtime offers you no agents.";
  return h(
    "div.page",
    {},
    h("header", {}, h("h2", {}, "Agents"), h("p.muted", {}, lead)),
    h("div.tiles", {}, agents.map(tile)),
  );
}
