// Numbers, times, paths and steps in words.
import { h } from "./dom.js";
import { href } from "./address.js";

const UNITS = [[86400, "d"], [3600, "h"], [60, "min"]];

export const figure = (number) => number.toLocaleString("en");
export const count = (number, noun) => `${figure(number)} ${noun}${number === 1 ? "" : "s"}`;
export const moment = (time) => new Date(time * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
export const clock = (time) => new Date(time * 1000).toLocaleTimeString();
/** A plus sign says that some calls have no price. */
export const money = (cost, unpriced) => `$${cost.toFixed(cost < 0.1 ? 4 : 2)}${unpriced > 0 ? "+" : ""}`;
export const duration = (seconds) => (seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${(+seconds).toFixed(1)} s`);

export function age(time) {
  const seconds = Date.now() / 1000 - time;
  const unit = UNITS.find(([length]) => seconds >= length);
  return unit ? `${figure(Math.floor(seconds / unit[0]))} ${unit[1]} ago` : "just now";
}

export const pointer = (keys) => keys.map((key) => key.replaceAll("~", "~0").replaceAll("/", "~1")).join("/");
export const pathName = (path) => h("code.path", path || "the whole state");
export const badge = (text, tone = "") => h(`span.badge.${tone}`, text);

export function statusBadge(status, isReady, branch) {
  return h(`span.badge.status.${status}`, branch && `${branch}: `, isReady ? "ready" : status);
}

/** As the command line names it. A commit made with git is on no branch of its own. */
export function revision(step) {
  if (!step.branch) return step.id.slice(0, 8);
  return step.branch === "main" ? `v${step.number}` : `${step.branch}:v${step.number}`;
}

export function stepTitle(step) {
  return [h("span.name", step.name), step.label && h("span.label", step.label)];
}

export function stepLink(run, step) {
  return h("a.step-link", { href: href({ run, at: step.id }) }, stepTitle(step), h("span.revision", revision(step)));
}
