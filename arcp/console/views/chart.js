// A bar for each day, in parts. Amounts are exact text, and become floats only for their heights.

import { h } from "../ui/dom.js";
import * as format from "../ui/format.js";
import * as money from "../ui/money.js";

const TICKS = 4;

const shortDay = new Intl.DateTimeFormat(undefined, {
  day: "numeric",
  month: "short",
  timeZone: "UTC",
});

const dayName = (day) => shortDay.format(new Date(day));

function swatch(index) {
  return h("span.swatch", { "data-series": index });
}

/** The round distance between two lines of the scale. */
function stepFor(most, whole) {
  const power = 10 ** Math.floor(Math.log10((most || 1) / TICKS));
  const step = [1, 2, 5, 10].map((times) => times * power).find((one) => one * TICKS >= most);
  return whole ? Math.max(1, step) : step;
}

/** `series` are names, and `amounts(day)` gives one amount for each. */
export function barChart({ days, series, amounts, unit, whole }) {
  const totals = days.map((day) => money.sum(amounts(day)));
  const step = stepFor(Math.max(...totals.map(Number)), whole);
  const readout = h("p.readout", { role: "status" }, "Point at a day for its figures.");
  const bars = days.map((day, index) => {
    const parts = amounts(day).map((amount, number) => {
      const part = h("div", { "data-series": number });
      part.style.height = `${(100 * amount) / (step * TICKS)}%`;
      return amount > 0 && part;
    });
    const shares = amounts(day).map(
      (amount, number) => amount > 0 && `${series[number]} ${money.shown(amount)}`,
    );
    const words = format.phrases(
      `${dayName(day)}: ${money.shown(totals[index])} ${unit}`,
      ...shares,
    );
    const tell = () => (readout.textContent = words);
    const attributes = { role: "img", "aria-label": words, onpointerenter: tell, onfocus: tell };
    return h(
      "div.bar-of-day",
      { ...attributes, tabindex: index === days.length - 1 ? 0 : -1 },
      parts,
    );
  });
  const onkeydown = ({ key, target }) => {
    const next = {
      ArrowLeft: target.previousElementSibling,
      ArrowRight: target.nextElementSibling,
    }[key];
    if (!next) return;
    [target.tabIndex, next.tabIndex] = [-1, 0];
    next.focus();
  };
  const scale = Array.from({ length: TICKS + 1 }, (_, index) =>
    money.shown((step * (TICKS - index)).toPrecision(6)),
  );
  const dates = [...new Set([days[0], days[(days.length - 1) >> 1], days.at(-1)])];
  return [
    h(
      "div.chart",
      {},
      h(
        "div.scale",
        { "aria-hidden": "true" },
        scale.map((text) => h("span", {}, text)),
      ),
      h("div.bars", { role: "group", "aria-label": `${unit} by day`, onkeydown }, bars),
      h(
        "div.dates",
        { "aria-hidden": "true" },
        dates.map((day) => h("span", {}, dayName(day))),
      ),
    ),
    h(
      "div.legend",
      {},
      series.map((name, index) => h("span", {}, swatch(index), name)),
    ),
    readout,
  ];
}
