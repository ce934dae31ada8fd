// What `gitstate why` found: the culprit, the answer that rescues the run, and the probes that led there.
import { go, href } from "./address.js";
import { lineDiff } from "./changes.js";
import { agentWords, copyable, placeholder, runCommand } from "./commands.js";
import { empty, h, inParts, picker, redraw, section } from "./dom.js";
import { source } from "./source.js";
import { badge, count, money, stepLink } from "./words.js";

const VERDICTS = {
  not_reproduced: "The run passes when it is tried again.",
  always_fails: "No try passed, from any step.",
  undecided: "The probes did not settle which step lost the run.",
};
const OUTCOMES = { pass: ["passed", "done"], fail: ["failed", "failed"], stopped: ["stopped", "waiting"] };

export class DiagnosisView {
  element = h(".page.diagnosis");

  show(place, summary) {
    this.place = place;
    return this.refresh(summary);
  }

  async refresh(summary) {
    const { diagnosed, branches } = summary;
    const { run, at = diagnosed[0] ?? "main" } = this.place;
    const found = await source.ask("diagnosis", { run, at });
    const choose = (name) => go({ ...this.place, at: name });
    redraw(this.element, [found, diagnosed, new Map(branches).get(at)], () => [
      diagnosed.length > 1 && h("label.toolbar", "On the branch", picker("Branch", diagnosed, at, choose)),
      diagnosisOf(summary, found),
    ]);
  }
}

function diagnosisOf(summary, found) {
  const run = summary.name;
  if (!found.verdict && !["workflow", "command"].includes(summary.kind)) {
    const advice = "`gitstate why` runs an agent again, so it needs a workflow or a run made by `gitstate record`.";
    return empty("This run cannot be run again.", advice, "Compare it with a run that went well.");
  }
  if (!found.verdict) {
    const check = ["--check", placeholder("checks.py:passed"), ...agentWords(summary)];
    const advice = "`gitstate why` runs the agent again from chosen steps, and names the one that lost the run.";
    return empty("Nobody has asked why yet.", advice, copyable("why", runCommand(summary, "why", [], check)));
  }
  const { verdict, culprit, rescuer, rescued, said, branch, label } = found;
  const effort = [count(found.probes, "probe"), count(found.calls, "model call"), found.cost > 0 && money(found.cost)];
  const hasMoved = new Map(summary.branches).get(branch) !== found.head;
  const noun = found.kind === "tool" ? "result" : "answer";
  const column = ([title, step], side) => {
    const header = step && h("header", h("strong", `${title} ${noun}`), stepLink(run, step));
    return step && h(".card", header, h(".prose", said[side] ?? "Its call is not in this copy of the run."));
  };
  const confidence = badge(`${Math.floor(found.confidence * 100)}% confidence`, "accent");
  const comparison = { href: href({ run, view: "compare", at: branch, other: run, other_at: rescued }) };
  return [
    h("h2", verdict === "found" ? `The run was lost at ${label}.` : VERDICTS[verdict]),
    h("p.chips.dim", confidence, effort.filter(Boolean).join(" · ")),
    [found.reason, hasMoved && `${branch} has moved since.`, ...found.notes].map((note) => note && h("p.dim", note)),
    h(".columns", [["Recorded", culprit], ["Rescuing", rescuer]].map(column)),
    found.lines.length > 2 && section("The difference", h(".card", lineDiff(found.lines))),
    rescued && source.compares(branch, rescued) && h("p", h("a", comparison, `Compare ${branch} with ${rescued}`)),
    section("Probes", h(".card", inParts(found.tried, (probe, index) => probeRow(run, probe, index)))),
  ];
}

function probeRow(run, { step, from, outcome, calls }, index) {
  const start = from ? ["Fresh from ", h("a", { href: href({ run, at: from.id }) }, step)] : "As recorded";
  const [title, tone] = Object.hasOwn(OUTCOMES, outcome) ? OUTCOMES[outcome] : [outcome];
  return h(".probe", h("span.dim", index + 1), h("span", start), h("span.dim", count(calls, "call")), badge(title, tone));
}
