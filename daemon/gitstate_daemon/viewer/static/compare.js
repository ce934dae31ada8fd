// Two runs or branches side by side, opened at their first difference.
import { go, href } from "./address.js";
import { unifiedDiff } from "./changes.js";
import { branchNames, picker } from "./decisions.js";
import { empty, fill, h, inParts, load } from "./dom.js";
import { source } from "./source.js";
import { stepBody, tabBar } from "./step.js";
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

export class CompareView {
  element = h(".compare");
  #sides = null;
  #found = null;

  async show(place) {
    this.place = place;
    const { run, at = "main" } = place;
    const [{ names }, own] = await Promise.all([source.ask("names"), branchNames(run)]);
    const fork = own.find((name) => name !== at);
    const nextRun = names[names.indexOf(run) + 1] ?? names.at(-2);
    const other = place.other ?? (fork === undefined ? nextRun : run);
    if (other === undefined) {
      const advice = "Fork this run at a step, with the command below that step, or run the workflow once more.";
      return fill(this.element, empty("There is nothing to compare it with yet.", advice));
    }
    const sides = { run, at, other, other_at: place.other_at ?? (other === run ? (fork ?? at) : "main") };
    if (href(sides) === this.#sides) return this.#showDifference();
    const theirs = other === run ? own : await branchNames(other).catch(() => []);
    [this.sides, this.#sides, this.#found] = [sides, href(sides), null];
    const result = load(h(".result"), async () => {
      const found = await source.ask("compare", sides);
      return this.sides === sides && this.#comparison(found);
    });
    fill(this.element, this.#pickers(names, own, theirs), result);
  }

  refresh() {} // a comparison that shifted under its reader would be of no use

  move(offset) {
    const last = (this.#found?.differences.length ?? 0) - 1;
    const difference = Math.max(0, Math.min(Number(this.place.difference ?? 0) + offset, last));
    go(this.#placeOf({ difference }), { quietly: true });
  }

  #placeOf(changes) {
    return { ...this.place, ...this.sides, ...changes };
  }

  #pickers(names, own, theirs) {
    const { run, at, other, other_at } = this.sides;
    const rivals = theirs.filter((name) => other !== run || name !== at);
    const choose = (changes) => go(this.#placeOf({ difference: null, ...changes }));
    return h(
      ".toolbar",
      [h("span.letter.a", "a"), h("strong", run)],
      picker("Branch of a", source.isReport ? ["main"] : own, at, (name) => choose({ at: name })),
      [h("span.dim", "against"), h("span.letter.b", "b")],
      picker("Run b", names, other, (name) => choose({ other: name, other_at: null })),
      picker("Branch of b", rivals, other_at, (name) => choose({ other_at: name })),
    );
  }

  #comparison(found) {
    const states = found.same_state ? "the same state" : "different states";
    const notes = inParts(found.notes, (note) => h("p.dim", note), 10);
    if (!found.differences.length) {
      return empty("No step differs.", `${count(found.steps, "step")}, ending in ${states}.`, ...notes);
    }
    this.#found = found;
    this.list = h("nav.pairs", inParts(found.rows, (row) => this.#pair(row), 200));
    this.panel = h("article.step");
    this.#showDifference();
    const differing = `${figure(found.differences.length)} of ${count(found.steps, "step")}`;
    const verdict = `${differing} differ. They end in ${states}.`;
    return h(".split", h("aside", h(".verdict", h("p", verdict), notes), this.list), this.panel);
  }

  #pair({ same, skipped, difference }) {
    const cell = (step) => h("span.cell", step ? stepTitle(step) : "—");
    if (skipped) return h(".pair.skipped", `${count(skipped, "step")} alike`);
    if (same) return h(".pair.alike", cell(same[0]), h("span.relation", "="), cell(same[1]));
    const { a, b, relation } = this.#found.differences[difference];
    const options = { "data-difference": difference, href: href(this.#placeOf({ difference, tab: null })) };
    const sign = h(`span.relation.${RELATIONS[relation][1]}`, { title: RELATIONS[relation][0] }, "≠");
    return h("a.pair", options, cell(a), sign, cell(b));
  }

  #showDifference() {
    if (!this.#found) return;
    const { differences } = this.#found;
    const index = differences[Number(this.place.difference)] ? Number(this.place.difference) : 0;
    for (const link of this.list.querySelectorAll("a")) {
      link.setAttribute("aria-current", String(link.dataset.difference === String(index)));
    }
    this.list.querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
    const found = differences[index];
    const tab = this.place.tab ?? (IN_CALLS.test(found.cause) ? "calls" : "changes");
    load(this.panel, () => this.#difference(found, tab));
  }

  async #difference(found, tab) {
    const runs = [this.sides.run, this.sides.other];
    const read = (side, n) => side && source.ask("step", { run: runs[n], at: side.id });
    const steps = await Promise.all([found.a, found.b].map(read));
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
      h("h2", stepTitle(found.a ?? found.b), badge(...RELATIONS[found.relation])),
      h("p.cause", h("strong", `Cause: ${CAUSES[found.cause] ?? found.cause}. `), found.detail),
      found.follows.length > 0 && h("p.chips.dim", "It follows from", found.follows.map(origin)),
      found.paths.length > 0 && h("p.chips.dim", "The results differ at", inParts(found.paths, pathName, 20)),
      unifiedDiff(found.diff),
      tabBar(steps.filter(Boolean), tab, (name) => href(this.#placeOf({ tab: name }))),
      h(".columns", steps.map(column)),
    );
  }
}
