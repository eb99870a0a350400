const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 0 0 0-12.5";
const CLOCK = `${RING}M8 4.75V8l2 1.5`;
const PATHS = {
  pending: CLOCK,
  running: "M8 1.75a6.25 6.25 0 1 0 6.25 6.25",
  input_required: `${RING}M6.25 6.5a1.75 1.75 0 1 1 2.5 1.6C8.2 8.4 8 8.6 8 9M8 11.2v.1`,
  success: `${RING}M5.4 8.2l1.8 1.8 3.4-3.8`,
  error: `${RING}M6 6l4 4M10 6l-4 4`,
  cancelled: `${RING}M3.7 12.3l8.6-8.6`,
  timed_out: CLOCK,
  inbox: "M2 9l2-6h8l2 6v4H2zM2 9h3.5l1 1.75h3l1-1.75H14",
  jobs: "M5.5 4H14M5.5 8H14M5.5 12H14M2.25 4h.1M2.25 8h.1M2.25 12h.1",
  agents: "M3 5.5h10v8H3zM8 2.5v3M6 9v1M10 9v1",
  spending: "M3.5 13.5V9M8 13.5v-11M12.5 13.5V6",
  schedules: "M2.5 3.75h11v9.75h-11zM2.5 7h11M5.5 2v3M10.5 2v3",
  nodes: "M2.5 2.75h11V7h-11zM2.5 9h11v4.25h-11zM5 4.9h.1M5 11.1h.1",
  close: "M4.5 4.5l7 7M11.5 4.5l-7 7",
  download: "M8 2.5v8M4.75 7.5 8 10.75l3.25-3.25M3 13.5h10",
  person: "M8 2.5a2.5 2.5 0 1 0 0 5a2.5 2.5 0 0 0 0-5M3 13.5a5 3.75 0 0 1 10 0",
  plus: "M8 3v10M3 8h10",
};

export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) =>
    document.createElementNS("http://www.w3.org/2000/svg", tag),
  );
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.setAttribute("class", `icon icon-${name}`);
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", PATHS[name]);
  svg.append(path);
  return svg;
}
