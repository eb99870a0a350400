// The fields of a new job besides its input: its lease, its limits, its labels and its start.

import { h, noteInput, update } from "../ui/dom.js";
import { sentence } from "../ui/format.js";
import { currencyOf } from "../ui/money.js";
import { grantRow } from "../ui/widgets.js";
import * as controls from "./controls.js";
import { Field } from "./field.js";

const BUDGET = "cost.budget";
// Only a colon makes any word a currency, or "5 dollars" would leave USD without a cap.
const [NAME, CODE, AMOUNT] = [
  "[A-Za-z][\\w-]*(?=\\s*:)",
  "[A-Za-z]{3}\\b",
  "\\d+(?:\\.\\d+)?|\\.\\d+",
];
const ONE_AMOUNT = new RegExp(
  `(?:(?<name>${NAME}|${CODE})\\s*[:=\\s]\\s*(?<amount>${AMOUNT})` +
    `|(?<amount2>${AMOUNT})\\s*(?<name2>${CODE})(?!\\s*:)` +
    `|\\$?\\s*(?<dollars>${AMOUNT}))(?:\\s*[,;](?!\\d)\\s*|\\s+|$)`,
  "gy",
);

/** It takes "USD:5", "usd 5", "5 USD" and "$5", and several of them. */
function readBudget(typed) {
  const text = typed.trim();
  const found = [...text.matchAll(ONE_AMOUNT)];
  const amounts = found.map(({ groups }) => {
    const amount = groups.amount ?? groups.amount2 ?? groups.dollars;
    return `${currencyOf(groups.name ?? groups.name2 ?? "USD")}:${amount.replace(/^\./, "0.")}`;
  });
  // "1 000" would read as two amounts of one currency.
  const isClear = new Set(amounts.map(currencyOf)).size === amounts.length;
  if (isClear && found.map(([whole]) => whole).join("") === text) return amounts;
  throw new Error(`A budget looks like USD:5.50, with each currency once, not “${text}”.`);
}

function readPairs(typed, what) {
  return controls.linesOf(typed).map((line) => {
    const [, key, value] = /^\s*([^=\s][^=]*?)\s*=\s*(.*?)\s*$/.exec(line) ?? [];
    if (!key) throw new Error(`${what}, not “${line.trim()}”.`);
    return [key, value];
  });
}

function readGrants(typed, needs) {
  const what = "A grant looks like fs.read=/data/**";
  const pairs = readPairs(typed, what);
  const wrong = pairs.find(([namespace, pattern]) => !pattern || /\s/.test(namespace));
  if (wrong) throw new Error(`${what}, not “${wrong.join("=")}”.`);
  const isList = ([namespace, pattern]) =>
    (/^(fs|net)\./.test(namespace) ? /,\s/ : /,/).test(pattern) &&
    !needs[namespace]?.includes?.(pattern);
  const list = pairs.find(isList);
  if (list) throw new Error(`Put each grant on a line of its own, not “${list.join("=")}”.`);
  return pairs;
}

function readLabels(typed) {
  const pairs = readPairs(typed, "A label looks like order=A-17");
  const list = pairs.find(([, value]) => /[,;]\s*[\w.-]+\s*=/.test(value));
  if (list) throw new Error(`Put each label on a line of its own, not “${list.join("=")}”.`);
  const labels = Object.fromEntries(pairs);
  if (Object.keys(labels).length < pairs.length) throw new Error("Give each label once.");
  return labels;
}

const codeBox = (placeholder, read) =>
  controls.box(controls.textArea({ class: "code", rows: 2, placeholder }), read);

export class Terms {
  #grants = new Field(
    codeBox("fs.read=/data/**", (typed) => readGrants(typed, this.#needs)),
    {
      label: "Grants",
      hint: "A namespace and a pattern on each line.",
    },
  );
  #budget = new Field(controls.box(h("input", { placeholder: "USD:5" }), readBudget), {
    label: "Budget",
  });
  #expiry = new Field(controls.seconds(), { label: "Lease expires in" });
  #runtime = new Field(controls.seconds(), { label: "Longest run" });
  #labels = new Field(codeBox("order=A-17", readLabels), {
    label: "Labels",
    hint: "One on each line.",
  });
  #start = new Field(controls.dateAndTime({ zoned: true }), { label: "Start at" });
  #fields = [this.#grants, this.#budget, this.#expiry, this.#runtime, this.#labels, this.#start];
  #grant = h("button", { type: "button", onclick: () => this.#grantNeeds() }, "Grant these");
  #verdict = h("p.hint");
  #needs;

  constructor(needs) {
    this.#needs = needs;
    const asked =
      Object.keys(needs).length > 0 &&
      h(
        "div.needs",
        { role: "group", "aria-label": "What the agent needs" },
        h("div.split", {}, h("span.label", {}, "The agent asks for"), this.#grant),
        Object.entries(needs).map(grantRow),
        this.#verdict,
      );
    const columns = (...fields) =>
      h(
        "div.columns",
        {},
        fields.map((one) => one.element),
      );
    const group = (title, ...content) => h("fieldset.stack", {}, h("legend", {}, title), content);
    this.element = h(
      "div.stack",
      { oninput: () => this.#paint() },
      group(
        "Authority and limits",
        asked,
        this.#grants.element,
        columns(this.#budget, this.#expiry, this.#runtime),
      ),
      group("Finding and timing", columns(this.#labels, this.#start)),
    );
    this.#paint();
  }

  /** The needs that the fields lack. An amount that is typed stands for the one that is asked. */
  #lacking() {
    const { [BUDGET]: money = [], ...rest } = this.#needs;
    const typed = controls
      .linesOf(this.#grants.state)
      .map((line) => line.trim().replace(/\s*=\s*/, "="));
    const lines = Object.entries(rest).flatMap(([name, all]) => all.map((one) => `${name}=${one}`));
    const inGrants = typed
      .filter((line) => line.startsWith(`${BUDGET}=`))
      .map((line) => line.split("=")[1]);
    let amounts = [];
    try {
      amounts = readBudget(this.#budget.state);
    } catch {
      // Its field says what is wrong when the form is sent.
    }
    const own = new Set([...amounts, ...inGrants].map(currencyOf));
    return {
      // A pattern with a line break in it would be read back as several grants.
      grants: lines.filter((line) => !typed.includes(line) && !/[\r\n]/.test(line)),
      amounts: money.filter((amount) => !own.has(currencyOf(amount))),
    };
  }

  #grantNeeds() {
    const { grants, amounts } = this.#lacking();
    this.#grants.state = [...controls.linesOf(this.#grants.state), ...grants].join("\n");
    this.#budget.state = [this.#budget.state.trim(), ...amounts].filter(Boolean).join(", ");
    noteInput(this.element);
  }

  #paint() {
    const isGranted = Object.values(this.#lacking()).every((list) => !list.length);
    this.#grant.classList.toggle("primary", !isGranted);
    update(
      this.#verdict,
      isGranted ? "These are granted below." : "The job gets only what is granted below.",
    );
  }

  /** As fields of a submit. */
  read(reading) {
    const [grants = [], budget = [], expiry, runtime, labels, start] = this.#fields.map((one) =>
      one.read(reading),
    );
    const lease = new Map();
    for (const [name, one] of [...grants, ...budget.map((amount) => [BUDGET, amount])]) {
      lease.set(name, [...(lease.get(name) ?? []), one]);
    }
    return {
      lease_request: Object.fromEntries(lease),
      lease_constraints: expiry === undefined ? undefined : { expires_in: expiry },
      max_runtime_sec: runtime,
      labels,
      start_at: start,
    };
  }

  /** Show the runtime's refusal at the field that it is about. Returns whether there is one. */
  showRefusal({ code, message }) {
    const subjects = [
      [/\blabel/, this.#labels],
      [/start_at/, this.#start],
      [/max_runtime/, this.#runtime],
      [/expires_(in|at)/, this.#expiry],
      [/budget/, this.#budget],
      [/lease|namespace|pattern/, this.#grants],
    ];
    const [, field] =
      subjects.find(([words, one]) => words.test(message) && one.state.trim()) ?? [];
    return (
      ["INVALID_REQUEST", "PERMISSION_DENIED", "LEASE_SUBSET_VIOLATION"].includes(code) &&
      field?.showAt([], sentence(message))
    );
  }

  get state() {
    return this.#fields.map((one) => one.state);
  }

  set state(saved) {
    this.#fields.forEach((one, index) => (one.state = saved?.[index]));
    this.#paint();
  }
}
