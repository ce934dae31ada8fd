// Commands for a step, ready to paste into a shell.
import { fill, h, visible } from "./dom.js";

const DEFAULT_STORE = ".gitstate";

function quoted(word) {
  if (/^[\w@%+=:,./-]+$/.test(word)) return word;
  if (visible(word) === word && !/[\t\n]/.test(word)) return `'${word.replaceAll("'", `'"'"'`)}'`;
  const escaped = word.replace(/[\\']/g, "\\$&").replaceAll("\r", "\\r").replaceAll("\n", "\\n");
  return `$'${visible(escaped).replaceAll("\t", "\\t")}'`;
}

function gitstateCommand(store, verb, names, options) {
  // A run's name may begin with a dash, and must not be taken for an option.
  const rest = names[0].startsWith("-") ? [...options, "--", ...names] : [...names, ...options];
  return ["gitstate", ...(store === DEFAULT_STORE ? [] : ["--store", store]), verb, ...rest].map(quoted).join(" ");
}

/** Only a workflow's own steps can be run again. From any other snapshot, a branch can start. */
export function stepCommands({ run, store = DEFAULT_STORE, repository }, step) {
  const [hash, branch] = [step.id.slice(0, 10), `retry-${step.id.slice(0, 6)}`];
  const fork = step.position
    ? copyable("fork", gitstateCommand(store, "fork", [run, "workflow.py"], ["--at", hash, "--branch", branch]))
    : copyable("branch", gitstateCommand(store, "branch", [run, branch], ["--base", hash]));
  const options = step.parents.length > 1 ? ["--first-parent"] : [];
  const git = ["git", "--git-dir", `${store}/${repository}`, "show", ...options, hash].map(quoted).join(" ");
  return h("footer.commands", fork, copyable("git", git));
}

export function copyable(title, command) {
  const code = h("code", { title: command }, command);
  const onclick = async () => {
    try {
      await navigator.clipboard.writeText(command);
      fill(button, "Copied");
    } catch {
      getSelection().selectAllChildren(code);
      fill(button, "Selected");
    }
    setTimeout(() => fill(button, "Copy"), 1500);
  };
  const button = h("button.small", { onclick, "aria-label": `Copy the ${title} command` }, "Copy");
  return h(".command", { "data-command": title }, h("span.dim", title), code, button);
}
