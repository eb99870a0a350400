// What was spent by day, by agent and by principal, beside the caller's quota.

import { h, patch, update } from "../ui/dom.js";
import * as format from "../ui/format.js";
import * as money from "../ui/money.js";
import { poll } from "../ui/polling.js";
import { problemLine, showPolled } from "../ui/problems.js";
import * as route from "../ui/route.js";
import { card, gauge, offer, pageHeader, toneOfRemainder } from "../ui/widgets.js";
import { barChart } from "./chart.js";

const DAY = 86_400_000;
const MOST_SERIES = 6;
const MOST_ROWS = 100;
const PERIODS = [
  ["7", "Last 7 days"],
  ["30", "Last 30 days"],
  ["90", "Last 90 days"],
  ["month", "This month"],
  ["last-month", "Last month"],
];
const SPLITS = [
  ["agent", "By agent"],
  ["principal", "By principal"],
];
const JOBS = "(jobs)";

/** The days of UTC in a period, as ISO dates. */
function daysOf(period, now) {
  const today = new Date(now - (now % DAY));
  const firstOf = (months) => Date.UTC(today.getUTCFullYear(), today.getUTCMonth() + months);
  let [first, last] = [today - (period - 1) * DAY, Number(today)];
  if (period === "month") first = firstOf(0);
  else if (period === "last-month") [first, last] = [firstOf(-1), firstOf(0) - DAY];
  else if (!/^\d+$/.test(period) || period < 1 || period > 366) {
    throw new Error(`the link's period, “${period}”, is not month, last-month or 1 to 366 days`);
  }
  return Array.from({ length: (last - first) / DAY + 1 }, (_, index) =>
    new Date(first + index * DAY).toISOString().slice(0, 10),
  );
}

const amountOf = (row, unit) => (unit === JOBS ? (row.jobs ?? 0) : row.spent?.[unit]);
const total = (rows, unit) => money.sum(rows.map((row) => amountOf(row, unit)));

/** The rows for each value of `field`, with their total, the largest first. */
function groups(rows, field, unit) {
  return Array.from(
    Map.groupBy(rows, (row) => row[field]),
    ([name, own]) => ({ name, own, sum: total(own, unit) }),
  ).sort((first, second) => second.sum - first.sum || (first.name < second.name ? -1 : 1));
}

function chartOf(rows, { days, split, unit }) {
  const all = groups(rows, split, unit).filter(({ sum }) => sum > 0);
  if (!all.length)
    return h(
      "p.empty",
      {},
      unit === JOBS ? "No jobs in these days." : "Nothing was spent in these days.",
    );
  const series = all.length > MOST_SERIES ? all.slice(0, MOST_SERIES - 1) : all;
  const rest = all.slice(series.length);
  const parts = [
    ...series,
    ...(rest.length
      ? [{ name: `${rest.length} others`, own: rest.flatMap(({ own }) => own) }]
      : []),
  ];
  const byDay = parts.map(({ own }) => Map.groupBy(own, (row) => row.day));
  const amounts = (day) => byDay.map((one) => total(one.get(day) ?? [], unit));
  return barChart({
    days,
    series: parts.map(({ name }) => name),
    amounts,
    unit: unit === JOBS ? "jobs" : unit,
    whole: unit === JOBS,
  });
}

function tableOf(rows, field, unit) {
  const all = groups(rows, field, unit);
  const whole = Number(total(rows, unit));
  const target = (name) =>
    field === "agent"
      ? route.link("jobs", null, { agent: name })
      : route.changed({ principal: name });
  const line = ({ name, own, sum }) =>
    h(
      "tr",
      {},
      h("th", { scope: "row" }, h("a.link", { href: target(name) }, name)),
      h("td", {}, gauge("meter", `Share of ${name}`, sum / (whole || 1))),
      h("td", {}, money.shown(total(own, JOBS))),
      unit !== JOBS && h("td", {}, money.shown(sum)),
    );
  const titles = [format.capitalized(field), "Share", "Jobs", unit !== JOBS && unit].filter(
    Boolean,
  );
  return [
    all.length > 0 &&
      h(
        "table",
        {},
        h(
          "thead",
          {},
          h(
            "tr",
            {},
            titles.map((title) => h("th", { scope: "col" }, title)),
          ),
        ),
        h("tbody", {}, all.slice(0, MOST_ROWS).map(line)),
      ),
    all.length > MOST_ROWS &&
      h("p.left-out", {}, `… ${format.number(all.length - MOST_ROWS)} more`),
    !all.length && h("p.muted", {}, "None."),
  ];
}

function quotaOf({ period, currency, limit, spent, resets_at: resets }, now) {
  const left = money.difference(limit, spent);
  const used = limit > 0 ? spent / limit : 1;
  const rest = left > 0 ? `${money.shown(left)} left` : "Spent: no job can start or spend";
  return h(
    "div.stack.tight",
    {},
    h(
      "div.split",
      {},
      h(
        "strong",
        {},
        `${money.shown(spent)} ${currency} ${period === "day" ? "today" : "this month"}`,
      ),
      h("span.muted", {}, `of ${money.shown(limit)}`),
    ),
    gauge("meter", `${currency} spent of the ${period}'s quota`, used, toneOfRemainder(1 - used)),
    h("p.muted", {}, `${rest}. It resets ${format.relative(resets, now)}.`),
  );
}

export function spendingView({ client, signal }) {
  let shownFor;
  const [lead, problem] = [h("p.muted"), problemLine()];
  const select = (name, label) =>
    h("select", {
      "aria-label": label,
      onchange: ({ target }) => route.go(route.changed({ [name]: target.value })),
    });
  const [period, split, currency, principal] = [
    select("period", "Period"),
    select("by", "Split the bars"),
    select("currency", "Currency"),
    select("principal", "Principal"),
  ];
  const boxes = [
    card("By day"),
    card(`Quota of ${client.principal}`),
    card("By agent"),
    card("By principal"),
  ];
  const [chart, quota, agents, principals] = boxes;
  const grid = h(
    "div.spending",
    {},
    boxes.map((box) => box.element),
  );
  let names = [];

  async function read(options) {
    const [asked, by] = [options.get("period") ?? "30", options.get("by") ?? "agent"];
    offer(period, PERIODS, asked, `Last ${asked} days`);
    offer(split, SPLITS, by);
    if (!SPLITS.some(([name]) => name === by))
      throw new Error(`the link's by, “${by}”, is not agent or principal`);
    const days = daysOf(asked, client.now());
    const query = {
      since: days[0],
      until: new Date(Date.parse(days.at(-1)) + DAY),
      principal: options.get("principal") || undefined,
    };
    const other = by === "agent" ? "principal" : "agent";
    const [daily, others, quotas] = await Promise.all([
      client.usage({ ...query, by: ["day", by] }),
      client.usage({ ...query, by: [other] }),
      client.quotas(),
    ]);
    return { days, split: by, daily, rows: { [by]: daily, [other]: others }, quotas };
  }

  function paint(options, { days, split: by, daily, rows, quotas }) {
    const units = [...new Set(daily.flatMap((row) => Object.keys(row.spent ?? {})))].sort();
    const unit =
      money.currencyOf(options.get("currency") ?? "") ||
      (units.includes("USD") ? "USD" : (units[0] ?? "USD"));
    const only = options.get("principal") ?? "";
    if (!only) names = [...new Set(rows.principal.map((row) => row.principal))].sort();
    offer(currency, [...units.map((one) => [one, one]), [JOBS, "Number of jobs"]], unit);
    offer(principal, [["", "All principals"], ...names.map((name) => [name, name])], only);
    const sums = money.listed(Object.fromEntries(units.map((one) => [one, total(daily, one)])));
    update(
      lead,
      `${sums || "Nothing spent"} in ${format.count(Number(total(daily, JOBS)), "job")}. Days are those of UTC.`,
    );
    update(chart.body, [days, by, unit, daily], () => chartOf(daily, { days, split: by, unit }));
    patch(agents.body, tableOf(rows.agent, "agent", unit));
    patch(principals.body, tableOf(rows.principal, "principal", unit));
    patch(
      quota.body,
      quotas.length
        ? quotas.map((one) => quotaOf(one, client.now()))
        : h("p.muted", {}, "You have no quota."),
    );
  }

  const hurry = poll(client, 5000, signal, async () => {
    const { options } = route.current();
    let failure = null;
    try {
      const report = await read(options);
      if (String(options) !== String(route.current().options)) return;
      paint(options, report);
      shownFor = String(options);
    } catch (error) {
      failure = error;
    }
    // Figures for other options must not pass for these.
    grid.hidden = shownFor !== String(options);
    if (grid.hidden) update(lead, client.failure && "Waiting for the runtime…");
    showPolled(client, problem, failure);
  });
  addEventListener("hashchange", hurry, { signal });
  grid.hidden = true;
  const tools = h("div.choices", {}, period, split, currency, principal);
  return h("div.page", {}, pageHeader("Spending", lead, tools), problem, grid);
}
