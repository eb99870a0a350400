// A job's calls of tools and models: the events of each put together, and the models' totals.

import { plain } from "../protocol/json.js";
import * as format from "../ui/format.js";
import * as money from "../ui/money.js";

const [MODEL, COST, REMAINING] = ["model.use", "cost.inference", "cost.budget.remaining"];

const countOf = (value) => (Number.isSafeInteger(value) ? value : 0);

export function tokens({ input_tokens: read, output_tokens: written, cache_read_tokens: cached }) {
  if (!countOf(read) && !countOf(written)) return "";
  const part = countOf(cached) ? ` (${format.number(cached)} cached)` : "";
  return `${format.number(countOf(read))} in${part}, ${format.number(countOf(written))} out`;
}

export const isCost = ({ kind, body }) =>
  kind === "metric" && body.name.startsWith("cost.") && body.name !== REMAINING;

/**
 * It gives each `tool_call` its `outcome`, and the `costs` that came while it alone was open.
 * The event that stands for a model call has its words as `model`, and makes others `folded`.
 */
export class Calls {
  count = 0;
  usage = { input_tokens: 0, output_tokens: 0, cache_read_tokens: 0 };
  cost = "0";
  folds = 0; // how many events were folded after they had been in the log for a while

  #open = new Map();
  #covered = []; // the latest line says what these metrics are about to

  note(event) {
    const { kind, body } = event;
    const [next, ...later] = this.#covered.splice(0);
    if (kind === "tool_call") this.#begin(event);
    else if (kind === "tool_result" && this.#open.has(body.call_id)) this.#end(event);
    else if (kind === "metric" && next && body.name === next) {
      [event.folded, this.#covered] = [true, later];
    } else if (kind === "metric" && body.name === COST && body.dimensions?.basis) {
      describe(event, [body.dimensions.model], [this.#charge(body.value, body.dimensions.basis)]);
      this.#covered = [REMAINING];
    } else if (isCost(event) && this.#open.size === 1) {
      const [call] = this.#open.values();
      if (call.model) return;
      call.costs = { ...call.costs, [body.unit]: money.sum([call.costs?.[body.unit], body.value]) };
      event.ofCall = true;
    } else if (kind === "status" && body.phase === "retrying") this.#open.clear();
  }

  #begin(event) {
    const args = event.body.args ?? {};
    // `ctx.authorize` logs only a target, and so does a call that the lease refuses.
    if (event.body.tool === MODEL && Object.keys(args).some((name) => name !== "target")) {
      describe(event, [args.target], ["no answer so far"]);
    }
    this.#open.set(event.body.call_id, event);
  }

  #end(event) {
    const { call_id: id, error } = event.body;
    const [call, result] = [this.#open.get(id), event.body.result ?? {}];
    this.#open.delete(id);
    call.outcome = event;
    if (call.body.tool !== MODEL || (!error && !call.model)) return;
    [call.folded, event.args] = [true, call.body.args];
    this.folds++;
    const model = event.args?.target ?? result.model;
    if (error) return describe(event, [model, error.message], []);
    this.count++;
    for (const name of Object.keys(this.usage)) this.usage[name] += countOf(result[name]);
    const cost = result.cost != null && this.#charge(result.cost, result.basis);
    const took = format.duration(Date.parse(event.ts) - Date.parse(call.ts));
    describe(event, [model, tokens(result)], [cost, took]);
    if (cost) this.#covered = [COST, REMAINING];
  }

  #charge(amount, basis) {
    this.cost = money.sum([this.cost, amount]);
    return `${money.shown(amount)} USD${basis === "estimate" ? " (estimate)" : ""}`;
  }
}

function describe(event, ...halves) {
  const [text, note] = halves.map((parts) => format.phrases(...parts.filter(Boolean).map(plain)));
  [event.model, event.text] = [{ text, note }, format.phrases(text, note)];
}
