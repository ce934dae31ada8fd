// A conversation: turns in order, each tool's result beside its call, and what changed in it since the call before.
//
// It comes from turns.py as a list of stored messages, each a list of turns. The newest are read first.
import { fill, h, load, problem } from "./dom.js";
import { source } from "./source.js";
import { below, memberOf, textBlock, valueTree } from "./values.js";
import { badge, count, figure } from "./words.js";

const MESSAGES_AT_ONCE = 30;
const ROLES = ["system", "user", "assistant", "tool"];

export const turn = (tone, title, ...content) => h(`.turn.${tone}`, h("span.role", title), h(".said", content));

export function callFailure(place, { error }) {
  return error && turn("error", "error", valueTree(below(place, "error"), error));
}

/** A step's own conversation, scrolled to its end. */
export function stepConversation(run, step) {
  const { at, call, results, path, ...listed } = step.conversation;
  return load(h(".card.talk"), async () => {
    const turnsOf = (key) => ({ run, at: at ?? step.id, part: "turns", path: [key] });
    if (!call) return conversation(turnsOf(path), { ...listed, since: "the step before" });
    const read = async (each) => ({ ...each, ...(await source.ask("call", { run, at: each.at, id: each.call })) });
    const [found, ...given] = await Promise.all([{ at, call }, ...results].map(read));
    const result = ({ at, call, name, response, error }) => {
      const place = { run, at, part: call, path: [error ? "error" : "response"] };
      return { name, failed: Boolean(error), content: textBlock(place, error ?? response) };
    };
    const failure = callFailure({ run, at, part: call, path: [] }, found);
    if (!found.turns) return [failure, h("p.dim", "The latest call to a model held no messages.")];
    return [await conversation(turnsOf(call), found, given.map(result)), failure];
  });
}

/** `later` are the results of the last answer's tool calls, which no request holds yet. */
export async function conversation(place, { turns, change, since = "the model call before" }, later = []) {
  const [list, messages] = [h(".turns"), []];
  let start = turns.size;
  const readEarlier = async () => {
    const end = start;
    const from = Math.max(end - MESSAGES_AT_ONCE, 0);
    const { members } = await source.more(place, turns, from);
    messages.unshift(...members.slice(0, end - from).flatMap(([index, item]) => turnsAt(place, Number(index), item)));
    start = from;
    const earlier = h("button.more", { onclick }, `Show earlier${start > 1 ? ` (${count(start - 1, "message")})` : ""}`);
    fill(list, start > 0 && earlier, laidOut(messages, { start, last: turns.size - 1, change, later }));
  };
  const onclick = () => readEarlier().catch((error) => list.prepend(problem(error)));
  await readEarlier();
  return [list, change && changeSummary(change, since)];
}

/** A turn's elements are made once, so what a reader has opened in it stays open as earlier ones arrive. */
function turnsAt(conversationPlace, index, { members }) {
  return members.map(([number, outline]) => {
    const place = below(conversationPlace, String(index), number);
    const [field, word] = [(name) => memberOf(outline, name), (name) => memberOf(outline, name)?.text];
    const folded = (name, title) =>
      field(name) && h("details", h("summary", title), textBlock(below(place, name), field(name)));
    const asked = ([n, call]) => {
      const given = memberOf(call, "arguments");
      const shown = given.size > 0 && textBlock(below(place, "calls", n, "arguments"), given);
      return { id: memberOf(call, "id").text, name: memberOf(call, "name").text, shown };
    };
    const calls = field("calls")?.members.map(asked) ?? [];
    const text = (field("text").size > 0 || !calls.length) && textBlock(below(place, "text"), field("text"));
    const content = [folded("reasoning", "Reasoning"), text, folded("other", "Images, files and other parts")];
    const flags = { failed: Boolean(field("failed")), refused: Boolean(field("refused")) };
    return { index, role: word("role"), answers: word("answers"), name: word("name"), calls, content, ...flags };
  });
}

/** A result goes with the call of its id; where there are no ids, with the earliest open call of its name. */
function pairResults(messages, later) {
  const [results, open] = [new Map(), []];
  for (const message of [...messages, ...later]) {
    const isResult = message.role === "tool" || later.includes(message);
    const fits = (call) => (message.answers ? call.id === message.answers : call.name === message.name);
    const index = isResult ? open.findIndex(fits) : -1;
    if (index >= 0) results.set(open.splice(index, 1)[0], message);
    open.push(...(message.calls ?? []));
  }
  return results;
}

function laidOut(messages, { start, last, change, later }) {
  const results = pairResults(messages, later);
  const paired = new Set(results.values());
  const toolCall = (call) => {
    const result = results.get(call);
    const given = result && [h("span.role", result.failed ? "error" : "result", marks(result, change)), result.content];
    return h(
      ".tool-call",
      h(".asked", h("code.tool-name", call.name), call.shown),
      h(`.given.${result?.failed ? "error" : ""}`, given ?? h("span.dim", "No result yet")),
    );
  };
  const drawn = (message) => {
    const role = message.index === last ? "answer" : message.role;
    const tone = message.failed ? "error" : role === "answer" || ROLES.includes(role) ? role : "";
    const title = [role, message.name && h("code", message.name), marks(message, change)];
    return turn(tone, title, message.content, message.calls.map(toolCall));
  };
  const dropped = (change?.dropped ?? []).filter(([index]) => index >= start);
  const droppedBefore = (index) => {
    const due = dropped.splice(0, dropped.findLastIndex(([place]) => place <= index) + 1);
    return due.map(([, role, gist]) => turn("dropped", [role, badge("dropped", "failed")], h(".prose", gist)));
  };
  return [
    messages.map((message) => [droppedBefore(message.index), !paired.has(message) && drawn(message)]),
    droppedBefore(Infinity),
    later.filter((result) => !paired.has(result)).map((result) => drawn({ ...result, role: "tool", calls: [] })),
  ];
}

function marks({ index, refused }, change) {
  const cut = change?.truncated.find(([place]) => place === index);
  return [
    change?.added.some(([start, end]) => index >= start && index < end) && badge("added", "done"),
    change?.changed.includes(index) && badge("changed", "waiting"),
    cut && h("span.badge.waiting", { title: `From ${figure(cut[1])} characters to ${figure(cut[2])}` }, "truncated"),
    refused && badge("refused", "failed"),
  ];
}

function changeSummary({ added, changed, truncated, dropped_count }, since) {
  const sizes = [
    [added.reduce((sum, [start, end]) => sum + end - start, 0), "added", "done"],
    [dropped_count, "dropped", "failed"],
    [truncated.length, "truncated", "waiting"],
    [changed.length, "changed", "waiting"],
  ];
  const badges = sizes.filter(([size]) => size > 0).map(([size, what, tone]) => badge(`${figure(size)} ${what}`, tone));
  return h("p.context.chips.dim", `Since ${since}:`, badges.length ? badges : " no change");
}
