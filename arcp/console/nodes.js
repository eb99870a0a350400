// The runtime's nodes: one, unless its store is PostgreSQL.

import { h, patch, reconcile, update } from "./dom.js";
import * as format from "./format.js";
import { poll } from "./timing.js";
import { facts, gauge, problemLine, reportPolled } from "./widgets.js";

const SILENT_AFTER = 5000; // a node reports every second

function stateOf(node, now) {
  if (now - Date.parse(node.seen_at) > SILENT_AFTER) return ["Silent", "error"];
  return node.draining ? ["Draining", "input_required"] : ["Ready", "success"];
}

function tile(node, now) {
  const [state, tone] = stateOf(node, now);
  const details = {
    Sessions: format.number(node.sessions),
    Started: format.ago(node.started_at, now),
    "Last seen": format.ago(node.seen_at, now),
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

export function nodesView(client, signal) {
  const lead = h("p.muted");
  const problem = problemLine();
  const tiles = h("div.tiles.wide");
  poll(1000, signal, async () => {
    try {
      const nodes = await client.nodes();
      const running = nodes.reduce((sum, node) => sum + node.running, 0);
      update(
        lead,
        `${format.count(nodes.length, "node")}, running ${format.count(running, "job")}`,
      );
      const keys = nodes.map((node) => node.id);
      reconcile(tiles, keys, () => h("article.card.tile")).forEach((element, index) =>
        patch(element, tile(nodes[index], client.now())),
      );
      reportPolled(problem, null);
    } catch (failure) {
      reportPolled(problem, failure);
    }
  });
  return h("div.page", {}, h("header", {}, h("h2", {}, "Nodes"), lead), problem, tiles);
}
