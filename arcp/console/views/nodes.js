// The runtime's nodes: one, unless its store is PostgreSQL.

import { h, patch, reconcile, update } from "../ui/dom.js";
import * as format from "../ui/format.js";
import { poll } from "../ui/polling.js";
import { problemLine, showPolled } from "../ui/problems.js";
import { facts, gauge, pageHeader } from "../ui/widgets.js";

const SILENT_AFTER = 5000; // a node reports every second

function stateOf(node, now) {
  if (now - Date.parse(node.seen_at) > SILENT_AFTER) return ["Silent", "error"];
  return node.draining ? ["Draining", "input_required"] : ["Ready", "success"];
}

function tile(node, now, isKnown) {
  const [state, tone] = isKnown ? stateOf(node, now) : ["Unknown", "pending"];
  const details = {
    Sessions: format.number(node.sessions),
    Started: format.relative(node.started_at, now),
    "Last seen": format.relative(node.seen_at, now),
  };
  const load = `${format.number(node.running)} of ${format.number(node.max_running)}`;
  return [
    h("div.split", {}, h("h3", {}, node.host), h("span.pill", { "data-status": tone }, state)),
    h("p.id", {}, node.id),
    h("div.split", {}, h("span.muted", {}, "Running"), h("strong", {}, load)),
    gauge("meter", "Running", node.running / node.max_running),
    h("dl.facts", {}, facts(details)),
    h(
      "div.tags",
      {},
      node.agents.length
        ? node.agents.map((agent) => h("code", {}, agent))
        : "A gateway: no agents",
    ),
  ];
}

export function nodesView({ client, signal }) {
  let nodes = [];
  const [lead, problem, tiles] = [h("p.muted"), problemLine(), h("div.tiles.wide")];
  poll(client, 1000, signal, async () => {
    let failure = null;
    try {
      nodes = await client.nodes();
    } catch (error) {
      failure = error;
    }
    const running = nodes.reduce((sum, node) => sum + node.running, 0);
    const totals = `${format.count(nodes.length, "node")}, running ${format.count(running, "job")}`;
    update(lead, failure ? client.failure && "Waiting for the runtime…" : totals);
    const keys = nodes.map((node) => node.id);
    reconcile(tiles, keys, () => h("article.card.tile")).forEach((element, index) =>
      patch(element, tile(nodes[index], client.now(), !failure)),
    );
    showPolled(client, problem, failure);
  });
  return h("div.page", {}, pageHeader("Nodes", lead), problem, tiles);
}
