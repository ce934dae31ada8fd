// A value as a tree. Only an outline of it is at hand, and the rest is asked for as it is opened.
//
// A `place` is { run, at, part, path }: where the value is. In a state it may have `changed`, the paths to mark.
import { h, load, problem, visible } from "./dom.js";
import { source } from "./source.js";
import { badge, count, figure, pathName, pointer, stepLink } from "./words.js";

const MOST_OPENED_UNASKED = 8;
const MOST_PATHS_OPENED = 5;
const MOST_READS_UNASKED = 12;

export const below = (place, ...keys) => ({ ...place, path: [...place.path, ...keys] });
export const memberOf = (outline, name) => outline.members?.find(([key]) => key === name)?.[1];

export function valueTree(start, outline) {
  const place = { ...start, unasked: { reads: 0 } };
  return h(".tree", outline.members && outline.size ? membersOf(place, outline, 0) : leaf(place, outline));
}

/** Text at its full width, as a prompt or a traceback wants. */
export function textBlock(place, outline) {
  return outline.type === "text" ? h(".prose", scalarText(place, outline)) : valueTree(place, outline);
}

function membersOf(place, outline, level) {
  const rows = outline.members.map(([key, member]) => branchOf(below(place, key), member, outline.type, level));
  if (outline.next === null) return rows;
  const left = `Show more (${figure(outline.size - outline.next)} left)`;
  return [...rows, moreButton(left, place, outline, (rest) => membersOf(place, rest, level))];
}

function moreButton(title, place, outline, render) {
  const onclick = async () => {
    button.disabled = true;
    const shown = await source.more(place, outline, outline.next).then(render, (error) => [problem(error)]);
    button.replaceWith(...shown);
  };
  const button = h("button.more", { onclick }, title);
  return button;
}

function branchOf(place, outline, parentType, level) {
  const { path, changed = [] } = place;
  const leadsTo = (keys) => path.every((key, depth) => key === keys[depth]);
  const node = h(`.node.${changed.some((keys) => keys.length === path.length && leadsTo(keys)) ? "changed" : ""}`);
  const key = h(`span.key.${parentType === "list" ? "index" : ""}`, path.at(-1) === "" ? '""' : path.at(-1));
  if (!outline.members || !outline.size) {
    node.append(h(".line", key, leaf(place, outline, node)));
    return node;
  }
  const inner = h(".members");
  const toggle = () => {
    const opening = fold.getAttribute("aria-expanded") !== "true";
    fold.setAttribute("aria-expanded", String(opening));
    inner.hidden = !opening;
    if (!opening || inner.hasChildNodes()) return;
    if (outline.members.length) inner.append(...membersOf(place, outline, level + 1));
    else load(inner, async () => membersOf(place, await source.more(place, outline, 0), level + 1));
  };
  const fold = h("button.fold", { onclick: toggle, "aria-expanded": "false" }, key);
  node.append(h(".line", fold, leaf(place, outline, node)), inner);
  const isSmall = level < 3 && outline.size <= MOST_OPENED_UNASKED && (level < 2 || parentType !== "list");
  const isCheap = () => outline.members.length > 0 || place.unasked.reads++ < MOST_READS_UNASKED;
  if ((isSmall && isCheap()) || changed.slice(0, MOST_PATHS_OPENED).some(leadsTo)) toggle();
  return node;
}

function leaf(place, outline, node) {
  const element = h(`span.value.${outline.type}`, outline.members ? sizeOf(outline) : scalarText(place, outline));
  if (place.part !== "state" || place.isOld) return element;
  const toggle = (event) => {
    if (event.target.closest(".more") || String(getSelection())) return; // or the click ended a selection of its text
    const shown = element.closest(".node, .tree").querySelector(":scope > .author");
    if (shown) shown.remove();
    else (node?.firstChild ?? element).after(load(h(".author"), () => authorOf(place)));
  };
  element.classList.add("traceable");
  element.title = "Which step wrote this?";
  element.tabIndex = 0;
  element.addEventListener("click", toggle);
  element.addEventListener("keydown", (event) => event.key === "Enter" && event.target === element && toggle(event));
  return element;
}

function sizeOf({ type, size }) {
  if (type === "list") return size ? `[ ${count(size, "item")} ]` : "[ ]";
  return size ? `{ ${count(size, "key")} }` : "{ }";
}

function scalarText(place, outline) {
  if (outline.type === "text" && !outline.size) return [h("span.dim", '""')];
  const text = document.createTextNode(visible(outline.text));
  if (outline.next === null) return [text];
  const left = outline.size - outline.next;
  const title = `Show more (${outline.type === "bytes" ? count(left / 2, "byte") : count(left, "character")} left)`;
  return [text, moreButton(title, place, outline, (rest) => scalarText(place, rest))];
}

async function authorOf({ run, at, path }) {
  const found = await source.ask("author", { run, at, path });
  const part = ([step, added]) => h("li", stepLink(run, step), added && h("span.dim", ` added ${added}`));
  return [
    h("p", pathName(pointer(path)), " was written by ", stepLink(run, found.step), found.rule && badge(found.rule)),
    found.reads.length > 0 && h("p.dim", "which had read ", found.reads.slice(0, 20).map(pathName)),
    found.contributors.length > 0 && h("ul", found.contributors.map(part)),
    found.earlier_contributors > 0 && h("p.dim", `and ${count(found.earlier_contributors, "earlier step")}`),
  ];
}
