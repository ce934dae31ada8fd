// One step: what it changed and read, its state, and its calls.
import { callList } from "./calls.js";
import { changeList, ownChanges } from "./changes.js";
import { h, inParts, problem, section } from "./dom.js";
import { textBlock, valueTree } from "./values.js";
import { badge, count, moment, pathName, revision, stepTitle } from "./words.js";

export const TABS = { changes: "Changes", state: "State", calls: "Model and tools" };

const KINDS = {
  failure: ["failed", "failed"],
  wait: ["wait", "waiting"],
  manual: ["made with git", ""],
};
const RECORD_TITLES = { traceback: "Traceback", ask: "Asked", arguments: "Arguments", returned: "Returned" };

export function stepHeading(step) {
  const [kind, tone] = KINDS[step.kind] ?? [step.kind, "accent"];
  const needsKind = step.kind !== "step" && !step.name.startsWith(kind);
  const facts = [
    h("code", revision(step)),
    h("code", { title: step.id }, step.id.slice(0, 8)),
    moment(step.time),
    step.agent !== "gitstate" && step.agent !== step.name && `by ${step.agent}`,
    step.tokens > 0 && count(step.tokens, "token"),
  ];
  return h(
    "header.step-heading",
    h("h2", stepTitle(step), needsKind && badge(kind, tone), step.creative && badge("creative", "accent")),
    h("p.dim.dotted", facts.map((fact) => fact && h("span", fact))),
  );
}

/** `linkTo` gives the address of a tab. */
export function tabBar(steps, shown, linkTo) {
  const most = (size) => Math.max(...steps.map(size));
  const sizes = { changes: most((step) => ownChanges(step).length), calls: most((step) => step.calls.length) };
  const tab = ([name, title]) =>
    h("a", { href: linkTo(name), "aria-current": name === shown }, title, sizes[name] > 0 && h("small", sizes[name]));
  return h("nav.tabs", Object.entries(TABS).map(tab));
}

export function stepBody(run, step, tab) {
  if (tab === "calls") return callList(run, step);
  if (tab !== "state") return overview(run, step);
  if (step.problem) return problem(step.problem);
  const changed = step.parents.length ? ownChanges(step).filter((change) => change.new || change.lines) : [];
  return [
    h("p.dim.lead", "The state after this step. Click a value to see which step wrote it."),
    valueTree({ run, at: step.id, part: "state", path: [], changed: changed.map(({ path }) => path) }, step.state),
  ];
}

function overview(run, step) {
  const recorded = (...names) =>
    step.record
      .filter(([name]) => names.includes(name))
      .map(([name, value]) => {
        const title = name === "returned" && step.kind === "answer" ? "Answer" : RECORD_TITLES[name];
        const place = { run, at: step.id, part: "record", path: [name] };
        return section(title, h(`.card.padded.${name}`, textBlock(place, value)));
      });
  return [
    step.error && h(".notice.failed", step.error),
    recorded("traceback", "ask", "arguments"),
    step.merge && mergeRecord(step),
    pathsRead("Read", step.reads),
    pathsRead("Read by the workflow, before this step", step.flow_reads),
    section("Changed", step.problem ? problem(step.problem) : changeList(run, step)),
    recorded("returned"),
  ];
}

function pathsRead(title, paths) {
  return paths.length > 0 && section(title, h(".chips", inParts(paths, pathName, 30)));
}

function mergeRecord({ kind, merge }) {
  const settled = [...merge.rules, ...merge.resolved.map(([path]) => [path, "resolved by the caller"])];
  const rule = ([path, name]) => h(".rule", pathName(path), badge(name, "accent"));
  const stale = (read) =>
    h(
      ".notice.waiting",
      [h("strong", read.step), ` on ${read.branch} read `, pathName(read.path)],
      [", which ", h("strong", read.changed_by), ` on ${read.changed_on} changed`],
    );
  const branches = h(".chips", inParts(merge.branches, (name) => badge(name), 30));
  if (kind === "adopt") return section("Adopted, with no rules applied", branches);
  return [
    section("Merged", branches),
    section("Rules", settled.length ? h(".card", inParts(settled, rule)) : h("p.dim", "None was needed.")),
    merge.stale_reads.length > 0 && section("Stale reads", inParts(merge.stale_reads, stale, 10)),
  ];
}
