// What a step changed, and diffs of lines.
import { h, inParts } from "./dom.js";
import { valueTree } from "./values.js";
import { pathName, pointer } from "./words.js";

const [MOST_LINES_MARKED, MOST_WORD_PAIRS] = [60, 100_000];
const SIGNS = { "+": "added", "-": "removed", " ": "kept", "@": "gap" };

/** The runner notes the current step in every state. That is no news. */
export function ownChanges(step) {
  const isBookkeeping = ({ path }) => step.position && path.length === 1 && path[0] === "current_step";
  return (step.changes ?? []).filter((change) => !isBookkeeping(change));
}

export function changeList(run, step) {
  const changes = ownChanges(step);
  if (!changes.length) return h("p.dim", "The state did not change.");
  return [
    inParts(changes, (change) => changeCard(run, step, change), 12),
    step.more_changes && h("p.dim", "It changed more than these. The state has the outcome."),
  ];
}

function changeCard(run, step, change) {
  const place = { run, at: step.id, part: step.listed ? "listed" : "state", path: change.path };
  const verb = change.lines || (change.old && change.new) ? "changed" : change.new ? "added" : "removed";
  const side = (kind, sign, tree) => h(`.side.${kind}`, h("span.sign", sign), tree);
  return h(
    ".card.change",
    h("header", pathName(pointer(change.path)), h(`span.verb.${verb}`, verb)),
    change.lines && lineDiff(change.lines),
    change.old && side("removed", "−", valueTree({ ...place, at: step.parents[0], isOld: true }, change.old)),
    change.new && side("added", "+", valueTree(place, change.new)),
  );
}

export function unifiedDiff(text) {
  const parse = (line) => {
    if (line.startsWith("@@")) return ["@", null, "⋯"];
    return [line[0] in SIGNS ? line[0] : " ", null, line.slice(1)];
  };
  const cards = text.trimEnd().split(/^--- a: (.*)\n\+\+\+ b: .*\n/m).slice(1);
  return cards.flatMap((title, n) =>
    n % 2 ? [] : h(".card", h("header", title), lineDiff(cards[n + 1].replace(/\n$/, "").split("\n").map(parse))),
  );
}

export function lineDiff(lines) {
  const row = ([sign, number, text], index) =>
    h(
      `.diff-line.${SIGNS[sign]}`,
      h("span.line-number", number),
      h("span.sign", sign === "@" ? "" : sign.replace("-", "−")),
      h("span.words", index < MOST_LINES_MARKED ? marked(text, counterpart(lines, index), sign === "-") : text),
    );
  return h(".diff", lines.map(row));
}

/** The line that this one replaced or gave way to, where as many lines came as went. */
function counterpart(lines, index) {
  const sign = lines[index][0];
  if (sign !== "-" && sign !== "+") return null;
  const stretch = (from, way, wanted) => {
    let length = 0;
    while (lines[from + way * length]?.[0] === wanted) length++;
    return length;
  };
  const [way, other] = sign === "-" ? [1, "+"] : [-1, "-"];
  const ahead = stretch(index, way, sign);
  const length = ahead + stretch(index, -way, sign) - 1;
  return stretch(index + way * ahead, way, other) === length ? lines[index + way * length][2] : null;
}

/** A line, with the words marked that its counterpart lacks. Prose is often one long line, edited in many places. */
function marked(text, other, isOld) {
  if (other === null) return text;
  const [mine, theirs] = [text, other].map((line) => line.match(/[\p{L}\p{N}]+ ?|[^] ?/gu) ?? []);
  if (mine.length * theirs.length > MOST_WORD_PAIRS) return text;
  const shared = isOld ? sharedWords(mine, theirs)[0] : sharedWords(theirs, mine)[1];
  if (shared.size < mine.length / 4) return text;
  const stretches = [];
  for (const [index, word] of mine.entries()) {
    const isShared = shared.has(index);
    if (stretches.at(-1)?.isShared !== isShared) stretches.push({ isShared, words: "" });
    stretches.at(-1).words += word;
  }
  return stretches.map(({ isShared, words }) => (isShared ? words : h("mark", words)));
}

/** The places of a longest common subsequence, on each side. */
function sharedWords(old, now) {
  const longest = Array.from({ length: old.length + 1 }, () => new Uint16Array(now.length + 1));
  for (let i = old.length - 1; i >= 0; i--) {
    for (let j = now.length - 1; j >= 0; j--) {
      longest[i][j] = old[i] === now[j] ? longest[i + 1][j + 1] + 1 : Math.max(longest[i + 1][j], longest[i][j + 1]);
    }
  }
  const places = [new Set(), new Set()];
  for (let [i, j] = [0, 0]; i < old.length && j < now.length; ) {
    if (old[i] === now[j]) [i++, j++].forEach((place, side) => places[side].add(place));
    else if (longest[i + 1][j] >= longest[i][j + 1]) i++;
    else j++;
  }
  return places;
}
