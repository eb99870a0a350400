// The questions that wait for this person. One that is closed stays, and says what became of it.

import { QuestionCard, unshown } from "../questions/card.js";
import { Deck } from "../questions/deck.js";
import { ASKED, QuestionLog } from "../questions/log.js";
import { h, moveFocusTo, update } from "../ui/dom.js";
import { Draft } from "../ui/drafts.js";
import * as format from "../ui/format.js";
import { allOf, poll } from "../ui/polling.js";
import { problemLine, showPolled } from "../ui/problems.js";
import * as route from "../ui/route.js";
import { inputView } from "../ui/values.js";
import { agentName, labelLinks, pageHeader } from "../ui/widgets.js";

const MOST_OPEN = 50;

const lastOpened = () => new Draft("inbox-place");
const isDealtWith = (card) => !card.isOpen && !card.needsAttention;

/** One job's part of the inbox. */
class Asker {
  cards = new Set();

  constructor(client, job) {
    [this.job, this.log] = [job, new QuestionLog(client)];
  }

  /** Whether the log has yet to say how some card was closed. */
  get isUnsettled() {
    const isUnexplained = ({ id }) => (this.log.latest(id)?.body.phase ?? ASKED) === ASKED;
    return this.job.status && !this.job.finished_at && [...this.cards].some(isUnexplained);
  }
}

async function aboutJob(client, job, event) {
  const input = job.may?.includes("input") && (await inputView(client, job.job_id));
  const link = h(
    "a.link",
    { href: route.link("jobs", job.job_id), onclick: () => lastOpened().save(job.job_id) },
    `Open job ${format.shortId(job.job_id)}`,
  );
  const words = h(
    "span",
    {},
    agentName(job.agent),
    ` for ${job.principal} · asked ${format.moment(event.ts)}`,
  );
  return h("div.about-job", {}, h("p.byline", {}, words, link), labelLinks(job), input);
}

export function inboxView({ client, waiting, signal }) {
  const [askers, deck] = [new Map(), new Deck(signal)];
  const [lead, empty, problem] = [h("p.muted.one-line"), h("p.empty"), problemLine()];
  const clear = h("button", { onclick: clearClosed }, "Clear closed");

  function remove(asker, card) {
    asker.cards.delete(card);
    deck.remove(card);
    paint();
  }

  function clearClosed() {
    page.focus();
    for (const asker of askers.values()) {
      for (const card of asker.cards) if (isDealtWith(card)) remove(asker, card);
    }
  }

  function add([asker, event, about]) {
    const onDismissed = () => remove(asker, card);
    const card = new QuestionCard(client, asker.job, event, {
      about,
      onAnswered: waiting.hurry,
      onDismissed,
    });
    asker.cards.add(card);
    deck.add(card);
    card.paint(asker.job, event);
    if (lastOpened().load() !== asker.job.job_id) return;
    lastOpened().clear(); // The person is back from that job's page.
    if (document.activeElement.matches("main")) queueMicrotask(() => moveFocusTo(card.element));
  }

  /** Resolves with what `add` takes, for each of its questions that has no card. */
  async function look(asker, listed, fresh) {
    const { job_id: id } = asker.job;
    try {
      const job = listed ?? (await client.job(id));
      const ids = new Set([...Array.from(asker.cards, (card) => card.id), ...fresh]);
      await asker.log.refresh(job, [...ids]);
      asker.job = job;
    } catch (failure) {
      if (failure.retryable) throw failure;
      asker.job = { job_id: id };
    }
    for (const card of asker.cards) card.paint(asker.job, asker.log.latest(card.id));
    const events = asker.job.status ? unshown(asker.log, fresh, asker.cards) : [];
    return Promise.all(
      events.map(async (event) => [asker, event, await aboutJob(client, asker.job, event)]),
    );
  }

  async function refresh() {
    const listed = new Map(waiting.jobs.toReversed().map((job) => [job.job_id, job]));
    for (const [id, job] of listed) if (!askers.has(id)) askers.set(id, new Asker(client, job));
    let room = MOST_OPEN - deck.cards.filter((card) => card.isOpen).length;
    const looks = [];
    for (const [id, asker] of askers) {
      const hasCard = (one) => [...asker.cards].some((card) => card.id === one && card.isOpen);
      const wanted = (listed.get(id)?.answerable ?? []).filter((one) => hasCard(one) || room-- > 0);
      if (wanted.length || asker.isUnsettled) looks.push(look(asker, listed.get(id), wanted));
      else if (!asker.cards.size) askers.delete(id);
    }
    const found = (await allOf(looks)).flat();
    found
      .sort(([, first], [, second]) => Date.parse(first.ts) - Date.parse(second.ts))
      .forEach(add);
  }

  function paint() {
    const open = deck.cards.filter((card) => card.isOpen).length;
    const total = `${waiting.hasMore ? "over " : ""}${format.count(waiting.count, "question")}`;
    const part = open === MOST_OPEN && waiting.count > open ? `Showing ${open} of ` : "";
    const known = waiting.jobs && !waiting.failure;
    update(lead, known ? `${part}${total} for ${client.principal}` : "Waiting for the runtime…");
    update(
      empty,
      known && !waiting.count && !deck.cards.length && "Nothing waits for your answer.",
    );
    clear.disabled = !deck.cards.some(isDealtWith);
  }

  const hurry = poll(client, 10_000, signal, async () => {
    let failure = waiting.failure;
    if (waiting.jobs && !failure) await refresh().catch((error) => (failure = error));
    showPolled(client, problem, failure);
    paint();
  });
  waiting.addEventListener("change", hurry, { signal });
  const page = h(
    "div.page.narrow",
    { "data-home": true, tabindex: -1 },
    pageHeader("Inbox", lead, clear),
    deck.element,
    problem,
    empty,
  );
  return page;
}
