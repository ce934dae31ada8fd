// A step's context: what each model saw and said, and what each tool was given and gave.
import { callFailure, conversation, turn } from "./conversation.js";
import { empty, fill, h, inParts, load } from "./dom.js";
import { source } from "./source.js";
import { below, textBlock } from "./values.js";
import { badge, duration, figure } from "./words.js";

const CALL_FLAGS = { effect: "effect", reused: "reused", edit: "edited", after: "may be stale" };
const CUT_SHORT = ["length", "max_tokens", "max_output_tokens", "content_filter", "MAX_TOKENS", "SAFETY"];

export function callList(run, step) {
  if (!step.calls) return empty("This step made no calls.", "Prompts, answers and tool calls appear here.");
  return inParts(step.calls, (call) => callCard({ run, at: step.id, part: call.id, path: [] }, call), 10);
}

function callCard(place, call) {
  const flags = Object.entries(CALL_FLAGS).map(([flag, title]) => call[flag] && badge(title, "waiting"));
  const facts = h("span.facts", call.kind === "model" ? modelFacts(call) : badge("tool"), flags);
  const body = load(h(".exchange"), async () => {
    const found = await source.ask("call", { run: place.run, at: place.at, id: call.id });
    if (found.cached_tokens) facts.append(badge(`${figure(found.cached_tokens)} cached`));
    if (found.reasoning_tokens) facts.append(badge(`${figure(found.reasoning_tokens)} reasoning`));
    if (found.seconds) facts.append(badge(duration(found.seconds)));
    if (found.incomplete) facts.append(badge("incomplete", "waiting"));
    return found.turns ? exchange(place, found) : bodies(place, found, ["input", "result"]);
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

function bodies(place, found, [asked, answered]) {
  return [
    found.request.size > 0 && turn("", asked, textBlock(below(place, "request"), found.request)),
    !found.error && turn("answer", answered, textBlock(below(place, "response"), found.response)),
    callFailure(place, found),
  ];
}

async function exchange(place, found) {
  const { tools, finish_reason: reason } = found;
  const raw = h("div");
  const ontoggle = () => raw.hasChildNodes() || fill(raw, bodies(place, found, ["request", "response"]));
  return [
    tools && turn("", "tools", tools.join(", ")),
    await conversation({ ...place, part: "turns", path: [place.part] }, found),
    callFailure(place, found),
    CUT_SHORT.includes(reason) && turn("error", "stopped", `Cut short: ${reason}`),
    h("details", { ontoggle }, h("summary", "The whole request and response"), raw),
  ];
}
