// Two runs or branches side by side, opened at the decisive difference.
import { go, href } from "./address.js";
import { unifiedDiff } from "./changes.js";
import { empty, fill, h, inParts, load, picker, redraw, scrollWithin } from "./dom.js";
import { source } from "./source.js";
import { shownTab, stepBody, tabBar } from "./step.js";
import { badge, count, figure, pathName, stepLink, stepTitle } from "./words.js";

const CAUSES = {
  input: "the input",
  code: "the step's code",
  arguments: "the step's arguments",
  prompt: "the prompt",
  model_settings: "the model's settings",
  model_answer: "the model's answer",
  tool_request: "a tool's arguments",
  tool_result: "a tool's result",
  merge: "a merge",
  extra_step: "an extra step",
  missing_step: "a missing step",
  edit: "an edit",
  failure: "a failure",
  answer: "the answer to a wait",
  upstream: "an earlier difference",
  unrecorded: "something that was not recorded",
};
const IN_CALLS = /^(prompt|model_|tool_)/;
const RELATIONS = {
  first: ["First difference", "failed"],
  follows: ["Follows", "waiting"],
  independent: ["Independent", "failed"],
  unknown: ["Untraced", ""],
};

const headsOf = async (run) => new Map((await source.ask("branches", { run })).branches);

export class CompareView {
  #sides = null;
  #found = null;

  constructor() {
    [this.toolbar, this.moved, this.result] = [h(".toolbar"), h(".moved"), h(".result")];
    this.element = h(".compare", this.toolbar, this.moved, this.result);
    source.follow(this.element, () => this.#watchHeads().catch(() => {}), 1000);
  }

  /** Unless the address names them, main is compared with its latest fork, or else with the next run. */
  async show(place) {
    this.place = place;
    const { run } = place;
    const [{ names }, heads] = await Promise.all([source.ask("names"), headsOf(run)]);
    const [own, at] = [[...heads.keys()], place.at ?? "main"];
    const forks = own.filter((name) => name !== at && source.compares(at, name));
    const other = place.other ?? (forks.length ? run : (names[names.indexOf(run) + 1] ?? names.at(-2)));
    const theirs = other === run ? forks : [...(await headsOf(other ?? run).catch(() => new Map())).keys()];
    const other_at = other === run && place.other_at === at ? forks[0] : (place.other_at ?? theirs[0]);
    if (other === undefined || other_at === undefined) {
      const advice = "Fork this run at a step, with the command below that step, or run the agent once more.";
      [this.sides, this.#sides, this.#found] = [null, null, null];
      redraw(this.toolbar, [], () => null);
      return redraw(this.result, [], () => empty("There is nothing to compare it with yet.", advice));
    }
    const sides = { run, at, other, other_at };
    const runs = names.filter((name) => name !== run || forks.length);
    const hasRival = (name) => other !== run || own.some((rival) => rival !== name && source.compares(name, rival));
    const mine = own.filter(hasRival);
    redraw(this.toolbar, [sides, runs, mine, theirs], () => this.#pickers(sides, runs, mine, theirs));
    if (href(sides) === this.#sides) return this.#showDifference();
    [this.sides, this.#sides] = [sides, href(sides)];
    this.#compare();
  }

  refresh() {
    return this.sides ? null : this.show(this.place);
  }

  move(offset) {
    const last = (this.#found?.differences.length ?? 0) - 1;
    if (last < 0) return;
    const difference = Math.max(0, Math.min(this.#selected() + offset, last));
    go((this.place = this.#placeOf({ difference })), { quietly: true });
  }

  #compare() {
    const { sides } = this;
    this.#found = null;
    redraw(this.moved, false, () => null);
    redraw(this.result, [sides], () => null);
    load(this.result, async () => {
      const found = await source.ask("compare", sides);
      return this.sides === sides && this.#comparison(found);
    });
  }

  /** Differences that shifted under their reader would be of no use, so they are only marked as old. */
  async #watchHeads() {
    const { sides } = this;
    const found = this.#found;
    if (!found) return;
    const [ours, theirs] = await Promise.all([sides.run, sides.other].map(headsOf));
    const now = [ours.get(sides.at), theirs.get(sides.other_at)];
    if (found !== this.#found || now.every((head, side) => !head || head === found.heads[side])) return;
    if (!found.differences.length) return this.#compare();
    const again = h("button.small", { onclick: () => this.#compare() }, "Compare again");
    redraw(this.moved, true, () => h("p.why.waiting", "A branch has moved since this comparison was made. ", again));
  }

  #selected() {
    const { differences, decisive } = this.#found;
    return differences[this.place.difference] ? Number(this.place.difference) : (decisive ?? 0);
  }

  #placeOf(changes) {
    return { ...this.place, ...this.sides, ...changes };
  }

  #pickers({ run, at, other, other_at }, runs, mine, theirs) {
    const choose = (changes) => go(this.#placeOf({ difference: null, tab: null, ...changes }));
    const rivalOf = (name) => (name === other_at ? at : other_at);
    const chooseOwn = (name) => {
      const rival = other === run ? rivalOf(name) : other_at;
      choose({ at: name, other_at: source.compares(name, rival) ? rival : null });
    };
    return [
      [h("span.letter.a", "a"), h("strong", run)],
      picker("Branch of a", mine, at, chooseOwn),
      [h("span.dim", "against"), h("span.letter.b", "b")],
      picker("Run b", runs, other, (name) => choose({ other: name, other_at: null })),
      picker("Branch of b", theirs, other_at, (name) => choose({ other_at: name })),
    ];
  }

  #comparison(found) {
    this.#found = found;
    const states = found.same_state ? "the same state" : "different states";
    const notes = inParts(found.notes, (note) => h("p.dim", note), 10);
    if (!found.differences.length) {
      return empty("No step differs.", `${count(found.steps, "step")}, ending in ${states}.`, ...notes);
    }
    this.list = h("nav.pairs");
    this.panel = h("article.step");
    this.#showDifference();
    const differing = `${figure(found.differences.length)} of ${count(found.steps, "step")}`;
    const decisive = found.differences[found.decisive];
    const link = decisive && h("a", { href: href(this.#placeOf({ difference: found.decisive })) }, decisive.label);
    const lead = h("p", link ? ["The decisive difference is at ", link, "."] : "They differ only in wording.");
    const verdict = h(".verdict", lead, h("p.dim", `${differing} differ. They end in ${states}.`), notes);
    return h(".split", h("aside", verdict, this.list), this.panel);
  }

  #pair({ same, skipped, difference }) {
    const cell = (step) => h("span.cell", step ? stepTitle(step) : "—");
    if (skipped) return h(".pair.skipped", `${count(skipped, "step")} alike`);
    if (same) return h(".pair.alike", cell(same[0]), h("span.relation", "="), cell(same[1]));
    const { a, b, relation, wording_only: isWording } = this.#found.differences[difference];
    const options = { "data-difference": difference, href: href(this.#placeOf({ difference, tab: null })) };
    const [title, tone] = isWording ? ["Wording only", ""] : RELATIONS[relation];
    const sign = h(`span.relation.${tone}`, { title }, isWording ? "≈" : "≠");
    return h("a.pair", options, cell(a), sign, cell(b));
  }

  #showDifference() {
    if (!this.#found?.differences.length) return;
    const [index, { differences, rows }] = [this.#selected(), this.#found];
    if (!this.list.querySelector(`[data-difference="${index}"]`)) {
      const size = rows.findIndex((row) => row.difference === index) + 200;
      fill(this.list, inParts(rows, (row) => this.#pair(row), size));
    }
    for (const link of this.list.querySelectorAll("a")) link.ariaCurrent = String(link.dataset.difference === `${index}`);
    const { list } = this;
    requestAnimationFrame(() => scrollWithin(list, list.querySelector("[aria-current=true]"))); // once it is laid out
    load(this.panel, () => this.#difference(differences[index], index === this.#found.decisive));
  }

  async #difference(found, isDecisive) {
    const runs = [this.sides.run, this.sides.other];
    const read = (side, n) => side && source.ask("step", { run: runs[n], at: side.id });
    const steps = await Promise.all([found.a, found.b].map(read));
    const wanted = this.place.tab ?? (IN_CALLS.test(found.cause) ? "calls" : "changes");
    const tab = steps.every((step) => !step || shownTab(step, wanted) === wanted) ? wanted : "changes";
    const weight = isDecisive ? badge("Decisive", "failed") : found.wording_only && badge("Wording only");
    const column = (step, n) =>
      h(
        ".column",
        h("header", h(`span.letter.${"ab"[n]}`, "ab"[n]), step && stepLink(runs[n], step)),
        step ? stepBody(runs[n], step, tab) : h("p.dim", "This side has no such step."),
      );
    const origin = (difference) =>
      h("a", { href: href(this.#placeOf({ difference })) }, this.#found.differences[difference].label);
    return h(
      ".body",
      h("h2", stepTitle(found.a ?? found.b), weight, badge(...RELATIONS[found.relation])),
      h("p.cause", h("strong", `Cause: ${CAUSES[found.cause] ?? found.cause}. `), found.detail),
      found.follows.length > 0 && h("p.chips.dim", "It follows from", found.follows.map(origin)),
      found.paths.length > 0 && h("p.chips.dim", "The results differ at", inParts(found.paths, pathName, 20)),
      unifiedDiff(found.diff),
      tabBar(steps.filter(Boolean), tab, (name) => href(this.#placeOf({ tab: name }))),
      h(".columns", steps.map(column)),
    );
  }
}
