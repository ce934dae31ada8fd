// One step: what it changed and read, its state, its calls, its conversation and its files.
import { callList } from "./calls.js";
import { changeList, ownChanges } from "./changes.js";
import { stepConversation } from "./conversation.js";
import { h, inParts, problem, section } from "./dom.js";
import { fileChanges, fileTree } from "./files.js";
import { conflictCards } from "./standing.js";
import { textBlock, valueTree } from "./values.js";
import { badge, count, moment, pathName, revision, stepTitle } from "./words.js";

export const TABS = {
  changes: "Changes",
  state: "State",
  calls: "Model and tools",
  conversation: "Conversation",
  files: "Files",
};
const hasTab = (step, tab) => Object.hasOwn(TABS, tab) && (!["conversation", "files"].includes(tab) || tab in step);

const KINDS = {
  failure: ["failed", "failed"],
  wait: ["wait", "waiting"],
  cancel: ["cancelled", "cancelled"],
  manual: ["made with git", ""],
};
const RECORD_TITLES = { traceback: "Traceback", ask: "Asked", arguments: "Arguments", returned: "Returned" };

export function stepHeading(step) {
  const [kind, tone] = KINDS[step.kind] ?? [step.kind, "accent"];
  const needsKind = step.kind !== "step" && !step.name.startsWith(kind);
  const flags = ["creative", "edited"].filter((flag) => step[flag]);
  const facts = [
    h("code", revision(step)),
    h("code", { title: step.id }, step.id.slice(0, 8)),
    moment(step.time),
    step.agent && step.agent !== "gitstate" && step.agent !== step.name && `by ${step.agent}`,
    step.tokens > 0 && count(step.tokens, "token"),
  ];
  return h(
    "header.step-heading",
    h("h2", stepTitle(step), needsKind && badge(kind, tone), flags.map((flag) => badge(flag, "accent"))),
    h("p.dim.dotted", facts.map((fact) => fact && h("span", fact))),
  );
}

/** Unless a tab is asked for, a step opens at its conversation; or at its changes, if it failed or waits. */
export function shownTab(step, wanted) {
  if (wanted) return hasTab(step, wanted) ? wanted : "changes";
  return step.conversation && !step.failed && ["step", "start"].includes(step.kind) ? "conversation" : "changes";
}

/** `linkTo` gives the address of a tab. */
export function tabBar(steps, shown, linkTo) {
  const most = (size) => Math.max(...steps.map(size));
  const changes = (step) => ownChanges(step).length + (step.files?.changes.length ?? 0);
  const sizes = { changes: most(changes), calls: most((step) => step.calls?.length ?? 0) };
  const tab = ([name, title]) => {
    const options = { href: linkTo(name), "aria-current": name === shown, "data-tab": name };
    const size = sizes[name] > 0 && h("small", sizes[name]);
    return steps.every((step) => hasTab(step, name)) && h("a", options, title, size);
  };
  return h("nav.tabs", Object.entries(TABS).map(tab));
}

export function stepBody(run, step, tab) {
  if (tab === "calls") return callList(run, step);
  if (tab === "conversation") return stepConversation(run, step);
  if (tab === "files") return fileTree(run, step);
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
    (step.record ?? [])
      .filter(([name]) => names.includes(name))
      .map(([name, value]) => {
        const title = name === "returned" && step.kind === "answer" ? "Answer" : RECORD_TITLES[name];
        const place = { run, at: step.id, part: "record", path: [name] };
        return section(title, h(`.card.padded.${name}`, textBlock(place, value)));
      });
  return [
    step.error && h(".notice.failed", step.error),
    step.remarks?.map((remark) => h(".notice.waiting", remark)),
    step.conflicts && section("Conflicts", conflictCards(run, step.conflicts)),
    recorded("traceback", "ask", "arguments"),
    step.merge && mergeRecord(step),
    pathsRead("Read", step.reads),
    pathsRead("Read by the workflow, before this step", step.flow_reads),
    section("Changed", step.problem ? problem(step.problem) : changeList(run, step)),
    step.files?.changes.length > 0 && section("Changed files", fileChanges(step.files)),
    recorded("returned"),
  ];
}

function pathsRead(title, paths = []) {
  return paths.length > 0 && section(title, h(".chips", inParts(paths, pathName, 30)));
}

function mergeRecord({ kind, merge }) {
  const settled = [...merge.rules, ...merge.resolved.map((path) => [path, "resolved by the caller"])];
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
