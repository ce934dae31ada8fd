// A step's context: what each model saw and said, and what each tool was given and gave.
import { empty, fill, h, inParts, load, problem } from "./dom.js";
import { source } from "./source.js";
import { below, memberOf, textBlock, valueTree } from "./values.js";
import { badge, count, duration, figure } from "./words.js";

const MESSAGES_SHOWN = 12;
const ROLES = ["system", "user", "assistant", "tool"];

export function callList(run, step) {
  if (!step.calls.length) return empty("This step made no calls.", "Prompts, answers and tool calls appear here.");
  return [
    h("p.dim.lead", "This is the step's context. It is kept apart from the state, and no later step can read it."),
    inParts(step.calls, (call) => callCard({ run, at: step.id, part: call.id, path: [] }, call), 10),
  ];
}

function callCard(place, call) {
  const facts = h("span.facts", call.kind === "model" ? modelFacts(call) : badge("tool"));
  facts.append(...["effect", "reused"].filter((flag) => call[flag]).map((flag) => badge(flag, "waiting")));
  const body = load(h(".exchange"), async () => {
    const found = await source.ask("call", { run: place.run, id: call.id });
    if (found.seconds !== null) facts.append(badge(duration(found.seconds)));
    if (!found.complete) facts.append(badge("left before its end", "waiting"));
    return found.seen || found.said ? conversation(place, found) : bodies(place, found, ["input", "result"]);
  });
  return h(".card.call", h("header", h("strong", call.model ?? call.name), facts), body);
}

function modelFacts({ temperature, input_tokens, output_tokens }) {
  const ways = [[input_tokens, "in"], [output_tokens, "out"]].filter(([number]) => number != null);
  return [
    badge(`temperature ${temperature ?? "unpinned"}`, temperature == null || temperature > 0.3 ? "waiting" : ""),
    ways.length > 0 && badge(`tokens ${ways.map(([number, way]) => `${figure(number)} ${way}`).join(", ")}`),
  ];
}

const turn = (tone, title, ...content) => h(`.turn.${tone}`, h("span.role", title), h(".said", content));

function bodies(place, found, [asked, answered]) {
  return [
    found.request.size > 0 && turn("", asked, textBlock(below(place, "request"), found.request)),
    !found.error && turn("answer", answered, textBlock(below(place, "response"), found.response)),
    failure(place, found),
  ];
}

function failure(place, { error }) {
  return error && turn("error", "error", valueTree(below(place, "error"), error));
}

async function conversation(place, found) {
  const { seen, said, tools, finish_reason: reason } = found;
  const raw = h("div");
  const ontoggle = () => raw.hasChildNodes() || fill(raw, bodies(place, found, ["request", "response"]));
  return [
    tools.length > 0 && turn("", "tools", tools.join(", ")),
    seen && (await messagesBefore(below(place, "seen"), seen, seen.size)),
    said && message(below(place, "said"), said, "answer"),
    failure(place, found),
    ["length", "max_tokens", "content_filter"].includes(reason) && turn("error", "stopped", `Cut short: ${reason}`),
    h("details", { ontoggle }, h("summary", "The whole request and response"), raw),
  ];
}

/** The newest messages come first to hand: in a long transcript, they are what the model was answering. */
async function messagesBefore(place, seen, end) {
  const start = Math.max(end - MESSAGES_SHOWN, 0);
  const { members } = start ? await source.more(place, seen, start) : seen;
  const onclick = async () => {
    earlier.disabled = true;
    earlier.replaceWith(...(await messagesBefore(place, seen, start).catch((error) => [problem(error)])));
  };
  const earlier = h("button.more", { onclick }, `Show earlier (${count(start, "message")})`);
  const shown = members.slice(0, end - start).map(([index, item]) => message(below(place, index), item));
  return start ? [earlier, ...shown] : shown;
}

function message(place, outline, title) {
  const [role, text, calls] = ["role", "text", "tool_calls"].map((name) => memberOf(outline, name));
  const inCalls = below(place, "tool_calls");
  const asked = async () => valueTree(inCalls, await source.more(inCalls, calls, 0));
  return turn(
    title ?? (ROLES.includes(role.text) ? role.text : ""),
    title ?? role.text,
    (text.size > 0 || !calls) && textBlock(below(place, "text"), text),
    calls && [h("p.dim", `calls ${count(calls.size, "tool")}`), load(h("div"), asked)],
  );
}
