// The open questions of one job. A closed one goes, unless the person has yet to learn why.

import { QuestionCard, wordingOf } from "../questions/card.js";
import { Deck } from "../questions/deck.js";
import { ASKED, QuestionLog } from "../questions/log.js";
import { h, update } from "../ui/dom.js";
import * as format from "../ui/format.js";

const MOST_OPEN = 20;

export class Questions {
  #client;
  #log;
  #deck;
  #onAnswered;
  #more = h("p.muted");

  constructor(client, signal, onAnswered) {
    [this.#client, this.#onAnswered] = [client, onAnswered];
    [this.#log, this.#deck] = [new QuestionLog(client), new Deck(signal)];
    this.element = h("div.questions", {}, this.#deck.element, this.#more);
  }

  /** Resolves with the first card that is new, if any is. */
  async refresh(job) {
    const [deck, open] = [this.#deck, job.questions ?? []];
    const ids = [...new Set([...(job.answerable ?? []), ...open])].slice(0, MOST_OPEN);
    await this.#log.refresh(job, [...new Set([...ids, ...deck.cards.map((card) => card.id)])]);
    for (const card of deck.cards) {
      const latest = this.#log.latest(card.id);
      card.paint(job, latest);
      const isInConversation = latest?.body.phase !== ASKED;
      if (card.taken ? isInConversation : !card.isOpen && !card.touched) deck.remove(card);
    }
    const shown = new Set(deck.cards.map((card) => card.wording));
    const fresh = ids
      .map((id) => this.#log.latest(id))
      .filter((event) => event?.body.phase === ASKED && !shown.has(wordingOf(event)));
    const more = open.length - ids.length;
    update(this.#more, more > 0 && `${format.count(more, "more question")} will follow.`);
    return fresh.map((event) => this.#add(job, event))[0];
  }

  #add(job, event) {
    const onDismissed = () => this.#deck.remove(card);
    const card = new QuestionCard(this.#client, job, event, {
      onAnswered: this.#onAnswered,
      onDismissed,
    });
    this.#deck.add(card);
    card.paint(job, event);
    return card;
  }
}
