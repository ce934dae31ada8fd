// Why a branch stands as it does, and the commands that let it go on.
import { href } from "./address.js";
import { callList } from "./calls.js";
import { copyable, placeholder, runCommand } from "./commands.js";
import { fill, h, inParts } from "./dom.js";
import { badge, count, moment, pathName } from "./words.js";

const EXPLAINERS = { failed: failureLines, waiting: waitingLines, cancelled: cancelledLines };

export function standingNotice(summary, standing) {
  const { branch, status } = standing;
  if (!Object.hasOwn(EXPLAINERS, status)) return null;
  const fork = branch !== "main" && h("a", { href: href({ run: summary.name, branch }) }, badge(branch, "branch"));
  const [first, ...rest] = EXPLAINERS[status](summary, standing).flat(Infinity).filter(Boolean);
  if (fork) first.prepend(fork, " ");
  return h(`.why.${status}`, first, rest, unfinishedNodes(summary, standing));
}

/** A thread's next checkpoint would list these calls. Until it comes, they belong to no step. */
function unfinishedNodes({ name: run, latest }, { calls = [] }) {
  const list = h("div");
  const ontoggle = () => list.hasChildNodes() || fill(list, callList(run, { id: latest, calls }));
  const title = `${count(calls.length, "call")} since the last checkpoint`;
  return calls.length > 0 && h("details.since", { ontoggle }, h("summary", title), list);
}

const onBranch = ({ branch }) => (branch === "main" ? [] : ["--branch", branch]);

function resume(summary, standing) {
  if (summary.kind !== "workflow") return null;
  return copyable("resume", runCommand(summary, "resume", [placeholder("workflow.py")], onBranch(standing)));
}

function failureLines(summary, standing) {
  const { error, traceback, conflicts = [], effects = [], in_flight } = standing;
  if (summary.is_copy_without_steps && !error && !in_flight.length) {
    return [h("p", "This cleaned copy has no steps. A resume would run the workflow from the top, effects included.")];
  }
  const during = in_flight.length ? ` during ${[...new Set(in_flight.map(({ name }) => name))].join(", ")}` : "";
  const unknown = `The outcome of ${count(effects.length, "effect")} is unknown: ${effects.join(", ")}.`;
  return [
    h("p", error ?? `Its runner was killed or crashed${during}, and recorded no error.`),
    traceback && h("details.trace", h("summary", "Traceback"), h(".prose", traceback)),
    conflictCards(summary.name, conflicts),
    effects.length > 0 && [h("p", unknown), copyable("settle", runCommand(summary, "effects"))],
    !error && resume(summary, standing),
  ];
}

function waitingLines(summary, standing) {
  const { waits, ready } = standing;
  if (summary.kind === "langgraph" && !waits.some(({ id, ask }) => id || ask)) {
    const next = h("strong", waits.map(({ name }) => name).join(", "));
    const causes = "The graph is at a breakpoint, is running now, or was killed; LangGraph does not say which.";
    return [h("p", "Next to run: ", next, `. No question is open. ${causes}`)];
  }
  const question = (wait) => {
    const { id, name, ask, answer, deadline } = wait;
    const until = deadline && `${deadline * 1000 < Date.now() ? "ended" : "ends"} ${moment(deadline)}`;
    if (wait.answered) return h("p", h("strong", name), ` was answered${answer ? ` (${answer})` : ""}; resume to go on.`);
    if (!id && deadline) return h("p", `Asleep. The sleep ${until}.`);
    const send = (value) => runCommand(summary, "send", [name, value], ["--to", id.slice(0, 10), ...onBranch(standing)]);
    return [
      h("p", "Waiting for ", h("strong", name), ask ? `: ${ask}` : ".", until && ` Its time ${until}.`),
      summary.kind === "langgraph" ? null : id && copyable("answer", send(placeholder("true", "your answer, as JSON"))),
    ];
  };
  return [
    waits.length ? inParts(waits, question, 3) : h("p", "Its runner stopped between two steps; resume to go on."),
    ready && resume(summary, standing),
  ];
}

function cancelledLines(_summary, { by, reason }) {
  return [h("p", `Cancelled${by && by !== "gitstate" ? ` by ${by}` : ""}${reason ? `: ${reason}` : "."}`)];
}

export function conflictCards(run, conflicts) {
  const side = ([name, at, value]) =>
    h(
      ".version",
      at ? h("a", { href: href({ run, at }) }, name) : h("span.dim", name),
      value === null ? h("span.dim", "nothing") : h(".prose", value),
    );
  const card = ({ path, reason, base, sides, more_sides }) =>
    h(
      ".card.conflict",
      h("header", pathName(path), h("span.dim", reason)),
      [["before", null, base], ...sides].map(side),
      more_sides > 0 && h("p.dim", `and ${more_sides} more`),
    );
  return inParts(conflicts, card, 5);
}
