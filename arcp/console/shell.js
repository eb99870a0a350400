// The frame around the views, and which of them the URL asks for.

import { agentsView } from "./agents.js";
import { h, setAttribute, update } from "./dom.js";
import { jobView } from "./job.js";
import { listView } from "./list.js";
import { nodesView } from "./nodes.js";
import * as route from "./route.js";
import { submitView } from "./submit.js";
import { icon } from "./widgets.js";

const THEME = "arcp-theme";
const root = document.documentElement;

setAttribute(root, "data-theme", localStorage.getItem(THEME));

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  setAttribute(root, "data-theme", theme !== system && theme);
  if (theme === system) localStorage.removeItem(THEME);
  else localStorage.setItem(THEME, theme);
}

function finder() {
  const label = "Open a job by its id";
  const input = h("input", {
    type: "search",
    required: true,
    placeholder: label,
    "aria-label": label,
  });
  const onsubmit = (event) => {
    event.preventDefault();
    route.go("jobs", input.value.trim());
    input.value = "";
  };
  return h("form.finder", { onsubmit }, input);
}

function viewFor(client, { view, name }, signal) {
  if (view === "nodes") return nodesView(client, signal);
  if (view === "new") return submitView(client, name);
  return view === "jobs" && name ? jobView(client, name, signal) : agentsView(client);
}

/** Take over the page. Returns a function to call with the link's failure, or null once it is up. */
export function shell(client, signal, signOut) {
  const tabs = {
    jobs: h("a", route.to("jobs"), "Jobs"),
    agents: h("a", route.to("agents"), "Agents"),
    nodes: h("a", route.to("nodes"), "Nodes"),
  };
  const link = h("span.link-state", { role: "status", "aria-label": "Connection" });
  const banner = h("div.banner");
  const main = h("main", { tabindex: -1 });
  const panes = h("div.panes", {}, listView(client, signal), main);
  const theme = { onclick: switchTheme, "aria-label": "Switch theme", title: "Switch theme" };
  const bar = h(
    "header.bar",
    {},
    h("h1.brand", {}, h("img", { src: "console/icon.svg", alt: "" }), "ARCP"),
    h("nav", {}, Object.values(tabs)),
    finder(),
    link,
    h("button.quiet.square", theme, icon("theme")),
    signOut && h("button.quiet", { onclick: signOut }, "Sign out"),
    h("a.button.primary", route.to("new"), icon("plus"), "New job"),
  );
  document.body.replaceChildren(bar, banner, panes);

  let shown, life;
  function navigate() {
    const place = route.current();
    if (shown === `${place.view}/${place.name}`) return;
    shown = `${place.view}/${place.name}`;
    life?.abort();
    life = new AbortController();
    for (const [name, tab] of Object.entries(tabs)) {
      setAttribute(tab, "aria-current", name === place.view && "page");
    }
    panes.dataset.front = shown === "jobs/null" ? "list" : "main";
    const focused = main.contains(document.activeElement);
    main.replaceChildren(viewFor(client, place, life.signal));
    main.scrollTop = 0;
    (main.querySelector("[data-focus]") ?? (focused ? main : null))?.focus();
  }
  addEventListener("hashchange", navigate, { signal });
  signal.addEventListener("abort", () => life.abort());
  navigate();

  return (failure) => {
    link.dataset.up = !failure;
    link.title = `arcp ${client.version}`;
    update(link, failure ? "Reconnecting" : "Live");
    update(banner, failure && `Reconnecting: ${failure.message}. What you see may be out of date.`);
  };
}
