// A branch's decisions: those in force, each above the ones that it superseded.
import { go } from "./address.js";
import { empty, h, inParts, picker, problem, redraw } from "./dom.js";
import { source } from "./source.js";
import { textBlock } from "./values.js";
import { badge, stepLink } from "./words.js";

export class DecisionsView {
  element = h(".page");

  show(place, summary) {
    this.place = place;
    return this.refresh(summary);
  }

  async refresh(summary) {
    const { run, at = "main" } = this.place;
    const branches = summary.branches.map(([name]) => name);
    const found = await source.ask("decisions", { run, at }).catch((error) => ({ error }));
    const choose = (name) => go({ ...this.place, at: name });
    redraw(this.element, [at, branches.toSorted(), found.decisions], () => [
      branches.length > 1 && h("label.toolbar", "On the branch", picker("Branch", branches, at, choose)),
      found.error ? problem(found.error) : decisionCards(run, found),
    ]);
  }
}

function decisionCards(run, { at, decisions }) {
  if (!decisions.length) {
    return empty("No decisions were recorded.", "A step records one with ctx.decide(name, value, why=…).");
  }
  const byName = new Map();
  for (const [index, decision] of decisions.entries()) {
    if (!byName.has(decision.name)) byName.set(decision.name, []);
    byName.get(decision.name).push({ ...decision, place: { run, at, part: "decisions", path: [String(index)] } });
  }
  const entry = ({ place, value, why, step, in_force }) =>
    h(
      `.decision.${in_force ? "" : "superseded"}`,
      h(".what", textBlock(place, value), why && h("p.dim", `Why: ${why}`)),
      h(".who", in_force ? badge("in force", "done") : badge("superseded"), stepLink(run, step)),
    );
  const card = ([name, made]) => h(".card", h("header", h("strong", name)), inParts(made.reverse(), entry, 10));
  return inParts([...byName], card, 50);
}
