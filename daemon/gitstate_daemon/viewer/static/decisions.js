// A branch's decisions: those in force, each above the ones that it superseded.
import { go } from "./address.js";
import { empty, h, inParts, load } from "./dom.js";
import { source } from "./source.js";
import { textBlock } from "./values.js";
import { badge, stepLink } from "./words.js";

export function picker(title, options, chosen, choose) {
  const names = options.includes(chosen) ? options : [chosen, ...options];
  const onchange = (event) => choose(names[event.target.selectedIndex]);
  const items = names.map((name) => h("option", { selected: name === chosen && "" }, name));
  return h("select", { onchange, "aria-label": title }, items);
}

export async function branchNames(run) {
  return (await source.ask("branches", { run })).branches.map(([name]) => name);
}

export class DecisionsView {
  element = h(".page");

  show(place) {
    this.place = place;
    this.refresh();
  }

  refresh() {
    const { run, at = "main" } = this.place;
    load(this.element, async () => {
      const [branches, found] = await Promise.all([branchNames(run), source.ask("decisions", { run, at })]);
      const choose = (name) => go({ ...this.place, at: name });
      return [
        branches.length > 1 && h("label.toolbar", "On the branch", picker("Branch", branches, at, choose)),
        decisionCards(run, found),
      ];
    });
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
