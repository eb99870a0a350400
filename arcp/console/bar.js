// The bar at the top: the views, the search, the state of the link, and who is signed in.

import { finder } from "./finder.js";
import { h, setAttribute, update } from "./ui/dom.js";
import * as format from "./ui/format.js";
import { icon } from "./ui/icons.js";

const TABS = ["inbox", "jobs", "agents", "spending", "schedules", "nodes"];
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

export function barView({ client, waiting, signal, signOut }) {
  const [badge, version] = [h("span.badge"), h("p.hint")];
  const tab = (name) =>
    h(
      "a",
      { href: `#/${name}` },
      icon(name),
      h("span", {}, format.capitalized(name)),
      name === "inbox" && badge,
    );
  const tabs = new Map(TABS.map((name) => [name, tab(name)]));
  const link = h("span.link-state", { role: "status", "aria-label": "Connection" });
  const start = h(
    "a.button.primary",
    { href: "#/new", "aria-label": "New job" },
    icon("plus"),
    h("span.wide-only", {}, "New job"),
  );
  const menu = h(
    "div.menu.card",
    { popover: true, id: "account" },
    h("p", {}, "Signed in as ", h("strong", {}, client.principal)),
    h("button", { onclick: switchTheme }, "Switch theme"),
    signOut && h("button", { onclick: signOut }, "Sign out"),
    version,
  );
  const who = { popovertarget: menu.id, "aria-label": `Signed in as ${client.principal}` };
  const element = h(
    "header.bar",
    {},
    h(
      "h1.brand",
      {},
      h("img", { src: "console/icon.svg", alt: "" }),
      h("span.wide-only", {}, "ARCP"),
    ),
    h("nav", { "aria-label": "Views" }, [...tabs.values()]),
    finder(client, signal),
    link,
    h("button.quiet.who", who, icon("person"), h("span", {}, client.principal)),
    menu,
    start,
  );

  function paint() {
    const isKnown = waiting.count > 0 && !waiting.failure;
    const count = isKnown ? `${waiting.count}${waiting.hasMore ? "+" : ""}` : "";
    update(badge, count);
    document.title = `${count && `(${count}) `}ARCP console`;
    const state = client.failure ? "Reconnecting" : client.isSilent ? "Waiting" : "Live";
    link.dataset.up = state === "Live";
    update(link, state, () => h("span", {}, state));
    update(version, `arcp ${client.version}`);
    start.hidden = !client.agents.length;
  }

  function navigate(view) {
    for (const [name, one] of tabs) setAttribute(one, "aria-current", name === view && "page");
  }

  client.addEventListener("link", paint, { signal });
  waiting.addEventListener("change", paint, { signal });
  paint();
  return { element, navigate };
}
