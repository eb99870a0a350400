// The schedules that this caller may see, each with its last run and its next.

import { h, patch, reconcile, update } from "../ui/dom.js";
import * as format from "../ui/format.js";
import { poll } from "../ui/polling.js";
import { problemLine, showPolled } from "../ui/problems.js";
import * as route from "../ui/route.js";
import { agentName, facts, pageHeader, statusPill } from "../ui/widgets.js";

function lastJob({ last_job_id: id, last_job_status: status }) {
  if (!id) return null;
  if (!status) return h("span.muted", {}, "It has expired.");
  return h(
    "a.link",
    { href: route.link("jobs", id) },
    statusPill(status),
    ` ${format.shortId(id)}`,
  );
}

function paintTile(element, schedule, now) {
  const { name, agent, principal, cron, timezone, overlap, last_problem: problem } = schedule;
  const at = (time) =>
    time && [format.moment(time), h("span.muted", {}, ` · ${format.relative(time, now)}`)];
  const runs = route.link("jobs", null, { label: `schedule=${name}`, principal });
  const [header, list] = element.children;
  patch(header, h("h3", {}, name), h("a.link", { href: runs }, "All runs"));
  const values = {
    Agent: [agentName(agent), ` for ${principal}`],
    When: [h("code", {}, cron), ` ${timezone}`],
    Overlap: overlap === "skip" ? "Skips a run while the last one lives" : "Runs may overlap",
    "Next run": at(schedule.next_at) ?? "None",
    "Last run": at(schedule.last_at) ?? "Never",
    "Not started": problem && h("span.problem", {}, format.sentence(problem)),
    "Last job": lastJob(schedule),
  };
  patch(list, facts(values));
}

export function schedulesView({ client, signal }) {
  const [lead, problem, tiles] = [h("p.muted"), problemLine(), h("div.tiles.wide")];
  poll(client, 1000, signal, async () => {
    try {
      const schedules = await client.schedules();
      const create = (name) =>
        h("article.card.tile", { "aria-label": name }, h("div.split"), h("dl.facts"));
      reconcile(
        tiles,
        schedules.map(({ name }) => name),
        create,
      ).forEach((element, index) => paintTile(element, schedules[index], client.now()));
      const none = "You have none. A schedule is set in the runtime's code or configuration.";
      update(
        lead,
        schedules.length
          ? `${format.count(schedules.length, "schedule")}. Times are in your zone.`
          : none,
      );
      showPolled(client, problem, null);
    } catch (failure) {
      update(lead, client.failure && "Waiting for the runtime…");
      showPolled(client, problem, failure);
    }
  });
  return h("div.page", {}, pageHeader("Schedules", lead), problem, tiles);
}
