// A snapshot's files: what its step changed in them, and their tree.
import { lineDiff } from "./changes.js";
import { h, inParts, load } from "./dom.js";
import { source } from "./source.js";
import { textBlock } from "./values.js";
import { pathName } from "./words.js";

export function fileChanges({ changes, more }) {
  const card = ({ path, verb, lines, note }) =>
    h(
      ".card.change.file",
      h("header", pathName(path), h(`span.verb.${verb}`, verb)),
      lines && lineDiff(lines),
      note && h("p.dim", note),
    );
  return [inParts(changes, card, 12), more && h("p.dim", "It changed more files. `gitstate diff` lists them all.")];
}

export function fileTree(run, step) {
  const changed = step.parents.length ? step.files.changes.map(({ path }) => path) : [];
  const opened = (path) =>
    load(h(".members"), async () => {
      const { names, text, note } = await source.ask("file", { run, at: step.id, path });
      if (names) return names.length ? inParts(names, (name) => entry([...path, name]), 200) : h("p.dim", "Empty");
      return note ? h("p.dim", note.text) : h(".source", textBlock({ run, at: step.id, part: "files", path }, text));
    });
  const entry = (path) => {
    const [full, isFolder] = [path.join(""), path.at(-1).endsWith("/")];
    const toggle = () => {
      fold.ariaExpanded = String(fold.ariaExpanded !== "true");
      if (fold.ariaExpanded === "true") node.append(opened(path));
      else node.lastChild.remove();
    };
    const fold = h("button.fold", { onclick: toggle, "aria-expanded": "false" }, h("span.key", path.at(-1)));
    const node = h(".node", h(".line", fold, changed.includes(full) && h("span.verb.added", "changed by this step")));
    if (isFolder && changed.slice(0, 5).some((file) => file.startsWith(full))) toggle();
    return node;
  };
  return [h("p.dim.lead", "The files after this step. Click one to read it."), h(".tree.files", opened([]))];
}
