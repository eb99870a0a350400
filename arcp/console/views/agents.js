// The agents that this caller may run.

import { h, update } from "../ui/dom.js";
import { poll } from "../ui/polling.js";
import * as route from "../ui/route.js";
import { agentName, pageHeader } from "../ui/widgets.js";

/** What a submit calls each version. The default goes by the bare name. */
export function offersOf({ name, versions, default: usual }) {
  return versions.map((version) => (version === usual ? name : `${name}@${version}`));
}

function tile(agent) {
  const {
    name,
    versions,
    default: version = versions[0],
    description,
    input_schema: schema,
  } = agent;
  const fields = Object.keys(schema?.properties ?? {}).map((field) => h("code", {}, field));
  return h(
    "a.card.tile",
    { href: route.link("new", offersOf(agent)[versions.indexOf(version)]) },
    h("h3", {}, agentName(`${name}@${version}`)),
    h("p.muted", {}, description?.split("\n\n")[0]),
    h("div.tags", {}, fields),
  );
}

export function agentsView({ client, signal }) {
  const [lead, tiles] = [h("p.muted"), h("div.tiles")];
  function paint() {
    const { agents } = client;
    update(
      lead,
      agents.length ? "Choose one to start a job." : "This runtime offers you no agents.",
    );
    update(tiles, agents, () => agents.map(tile));
  }
  paint();
  // The shell's banner reports a failure.
  poll(client, 30_000, signal, () => client.refreshAgents().then(paint, paint));
  return h("div.page", {}, pageHeader("Agents", lead), tiles);
}
