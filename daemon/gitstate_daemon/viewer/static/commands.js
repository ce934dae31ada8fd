// Commands ready to paste into a shell. A command is a list of words.
import { fill, h, visible } from "./dom.js";

const DEFAULT_STORE = ".gitstate";

/** A word that the user must replace, since a run never says what code to load. */
export const placeholder = (word, meaning = "your own") => ({ word, meaning });

function quoted(word) {
  if (/^[\w@%+=:,./-]+$/.test(word)) return word;
  if (visible(word) === word && !/[\t\n]/.test(word)) return `'${word.replaceAll("'", `'"'"'`)}'`;
  const escaped = word.replace(/[\\']/g, "\\$&").replaceAll("\r", "\\r").replaceAll("\n", "\\n");
  return `$'${visible(escaped).replaceAll("\t", "\\t")}'`;
}

export function storeCommand(store, ...words) {
  return ["gitstate", ...(store === DEFAULT_STORE ? [] : ["--store", store]), ...words];
}

export function runCommand({ name, store = DEFAULT_STORE }, verb, more = [], options = []) {
  // A name may begin with a dash, and must not be taken for an option.
  const names = [name, ...more];
  const isDashed = names.some((word) => word.startsWith?.("-"));
  return storeCommand(store, verb, ...(isDashed ? [...options, "--", ...names] : [...names, ...options]));
}

export function agentWords({ kind }) {
  return kind === "command" ? ["--", placeholder("python"), placeholder("agent.py")] : [placeholder("workflow.py")];
}

/** Only a runner's own steps can be run again, and a command's only with its calls. Elsewhere a branch can start. */
export function stepCommands(summary, step) {
  const { store = DEFAULT_STORE, repository, kind, branches } = summary;
  const hash = step.id.slice(0, 10);
  const [before, after] = kind === "command" ? [[], ["--fresh", ...agentWords(summary)]] : [agentWords(summary), []];
  const first = step.position && (kind !== "command" || (step.calls && !step.lacks_calls))
    ? copyable("fork", runCommand(summary, "fork", before, ["--at", hash, ...after]))
    : copyable("branch", runCommand(summary, "branch", [freeName(branches, step)], ["--base", hash]));
  const options = step.parents.length > 1 ? ["--first-parent"] : [];
  // LangGraph goes on from a checkpoint that its config names, and knows nothing of other branches.
  const config = JSON.stringify({ configurable: { thread_id: summary.name, ...step.checkpoint } });
  const onward = step.checkpoint ? copyable("config", [{ unquoted: config }]) : first;
  return [onward, copyable("git", ["git", "--git-dir", `${store}/${repository}`, "show", ...options, hash])];
}

function freeName(branches, step) {
  const [taken, stem] = [new Map(branches), `retry-${step.id.slice(0, 6)}`];
  for (let number = 1; ; number++) {
    const name = number > 1 ? `${stem}-${number}` : stem;
    if (!taken.has(name)) return name;
  }
}

export function copyable(title, words) {
  const toReplace = ({ word, meaning }) => h("var", { title: `Replace it with ${meaning}` }, word);
  const shown = (word) => (word.word ? toReplace(word) : (word.unquoted ?? quoted(word)));
  const code = h("code", words.map((word, index) => [index > 0 && " ", shown(word)]));
  const onclick = async () => {
    try {
      await navigator.clipboard.writeText(code.textContent);
      fill(button, "Copied");
    } catch {
      getSelection().selectAllChildren(code);
      fill(button, "Selected");
    }
    setTimeout(() => fill(button, "Copy"), 1500);
  };
  const button = h("button.small", { onclick, "aria-label": `Copy the ${title} command` }, "Copy");
  const own = words.filter((word) => word.word);
  const hint = own[0] && h("small.dim", `Replace ${own.map(({ word }) => word).join(" ")} with ${own[0].meaning}.`);
  return h(".command", { "data-command": title }, h("span.dim", title), h("div", code, hint), button);
}
