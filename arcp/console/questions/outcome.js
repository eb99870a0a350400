// How a question was closed, in words.

import { h } from "../ui/dom.js";
import * as format from "../ui/format.js";
import { valueView } from "../ui/values.js";
import { ANSWERED } from "./log.js";

export function outcomeView(client, { body, ts }) {
  // What follows a semicolon is advice for the agent's author.
  if (body.phase !== ANSWERED) return h("p", {}, `${format.sentence(body.message.split(";")[0])}.`);
  const who = body.by === client.principal ? `you (${body.by})` : body.by;
  return [
    h(
      "p.byline",
      {},
      h("strong", {}, `Answered by ${who}`),
      h("time", { datetime: ts }, format.moment(ts)),
    ),
    "value" in body && valueView(client, body.value),
  ];
}
