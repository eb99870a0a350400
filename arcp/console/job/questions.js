// The open questions of one job. A closed one goes once the person has had time to see why.

import { AFTER_A_PRESS, NOTICING, QuestionCard, SETTLING, unshown } from "../questions/card.js";
import { Deck } from "../questions/deck.js";
import { ASKED, QuestionLog } from "../questions/log.js";
import { h, update } from "../ui/dom.js";
import * as format from "../ui/format.js";

const MOST_OPEN = 20;

/** The next question may stand where this one stood, and so takes no answer for this long. */
function pauseAfter(card) {
  return card.isOpen
    ? 0
    : card.closedAt + (card.taken ? AFTER_A_PRESS : NOTICING) - performance.now();
}

export class Questions {
  #home;
  #client;
  #log;
  #deck;
  #onAnswered;
  #more = h("p.muted");

  /** `home` gives the element that takes the focus after the last question. */
  constructor(client, signal, { onAnswered, home }) {
    [this.#client, this.#onAnswered, this.#home] = [client, onAnswered, home];
    [this.#log, this.#deck] = [new QuestionLog(client), new Deck(signal)];
    this.element = h("div.questions", {}, this.#deck.element, this.#more);
  }

  /** Resolves with the first card that is new, if any is. */
  async refresh(job) {
    const [deck, open] = [this.#deck, job.questions ?? []];
    const ids = [...new Set([...(job.answerable ?? []), ...open])].slice(0, MOST_OPEN);
    await this.#log.refresh(job, [...new Set([...ids, ...deck.cards.map((card) => card.id)])]);
    for (const card of deck.cards) card.paint(job, this.#log.latest(card.id));
    const pause = Math.max(...deck.cards.map(pauseAfter), SETTLING);
    for (const card of deck.cards.filter((one) => this.#mayGo(one)))
      deck.remove(card, this.#home());
    const more = open.length - ids.length;
    update(this.#more, more > 0 && `${format.count(more, "more question")} will follow.`);
    return unshown(this.#log, ids, deck.cards).map((event) => this.#add(job, event, pause))[0];
  }

  /** Beside an open one it stays, since that would move into its place. */
  #mayGo(card) {
    if (card.needsAttention || this.#deck.cards.some((one) => one.isOpen)) return false;
    const isNoticed = performance.now() - card.closedAt > NOTICING;
    return card.taken
      ? isNoticed || this.#log.latest(card.id)?.body.phase !== ASKED
      : isNoticed && !card.touched;
  }

  #add(job, event, pause) {
    const onDismissed = () => this.#deck.remove(card, this.#home());
    const card = new QuestionCard(this.#client, job, event, {
      onAnswered: this.#onAnswered,
      onDismissed,
    });
    this.#deck.add(card);
    card.paint(job, event);
    card.settle(pause);
    return card;
  }
}
