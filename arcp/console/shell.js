// The frame around the views, and which of them the URL asks for.

import { barView } from "./bar.js";
import { jobView } from "./job/page.js";
import { Waiting } from "./questions/waiting.js";
import { h, update } from "./ui/dom.js";
import { useDraftsOf } from "./ui/drafts.js";
import * as format from "./ui/format.js";
import { noteLinkIsBack } from "./ui/problems.js";
import * as route from "./ui/route.js";
import { paintTray, restoreTray, tray } from "./ui/tray.js";
import { dead } from "./ui/widgets.js";
import { agentsView } from "./views/agents.js";
import { inboxView } from "./views/inbox.js";
import { listView } from "./views/list.js";
import { nodesView } from "./views/nodes.js";
import { schedulesView } from "./views/schedules.js";
import { spendingView } from "./views/spending.js";
import { submitView } from "./views/submit.js";

const VIEWS = new Map([
  ["inbox", inboxView],
  ["jobs", (place) => (place.name ? jobView(place) : agentsView(place))],
  ["agents", agentsView],
  ["new", submitView],
  ["spending", spendingView],
  ["schedules", schedulesView],
  ["nodes", nodesView],
]);

const noSuchView = ({ view }) =>
  dead("There is no such page", `The console has no view named “${view}”.`);

function bannerView(client, signal) {
  const element = h("div.banner", { role: "status" });
  const paint = () => {
    const { failure, isSilent, heardAt } = client;
    const trouble = failure
      ? `Reconnecting: ${failure.message}.`
      : isSilent && "The runtime is slow to answer.";
    document.body.toggleAttribute("data-stale", Boolean(trouble));
    update(
      element,
      trouble && `${trouble} What you see is from before ${format.moment(heardAt + 999)}.`,
    );
    if (!trouble) noteLinkIsBack();
  };

  client.addEventListener("link", paint, { signal });
  paint();
  return element;
}

/** Take over the page, until `signal` aborts. */
export function shell(client, signal, signOut) {
  useDraftsOf(client.principal);
  restoreTray();
  const waiting = new Waiting(client, signal);
  const bar = barView({ client, waiting, signal, signOut });
  const main = h("main", { tabindex: -1 });
  const panes = h("div.panes", {}, main);
  const toContent = () =>
    (main.querySelector(".question[data-status=input_required]") ?? main).focus();
  const skip = h("button.skip", { onclick: toContent }, "Skip to the question or the content");
  // Notices are at the foot, where their coming moves no question of the inbox.
  document.body.replaceChildren(skip, bar.element, panes, tray, bannerView(client, signal));

  let shown, life, list;
  const lifeWithin = (own) => AbortSignal.any([signal, own.signal]);

  function showList(isWanted) {
    if (isWanted === Boolean(list)) return;
    list?.life.abort();
    list?.element.remove();
    list = isWanted ? { life: new AbortController() } : null;
    if (list) panes.prepend((list.element = listView(client, lifeWithin(list.life))));
  }

  function reopen() {
    shown = null;
    navigate();
  }

  function navigate() {
    const place = route.current();
    // Someone who may run nothing is here to answer.
    if (!place.view)
      return route.replace(
        route.link(client.agents.length ? "jobs" : "inbox", null, {}, place.options),
      );
    if (shown === `${place.view}/${place.name}`) return;
    shown = `${place.view}/${place.name}`;
    life?.abort();
    life = new AbortController();
    bar.navigate(place.view);
    showList(place.view === "jobs");
    panes.dataset.front = shown === "jobs/null" ? "list" : "main";
    const view = VIEWS.get(place.view) ?? noSuchView;
    main.replaceChildren(view({ ...place, client, waiting, reopen, signal: lifeWithin(life) }));
    main.scrollTop = 0;
    paintTray();
    const first =
      panes.dataset.front === "list" ? list.element : (main.querySelector("[data-focus]") ?? main);
    first.focus({ preventScroll: true });
  }

  addEventListener("hashchange", navigate, { signal });
  navigate();
}
