// The keyboard.
import { go, here } from "./address.js";
import { h } from "./dom.js";
import { TABS } from "./step.js";

const HELP = [
  [["j", "k"], "Next and previous run, step, match or difference; so are ↓ and ↑"],
  [["1", "2", "3", "4", "5"], "A step's changes, state, calls, conversation and files"],
  [["s", "d", "c", "w"], "Steps, following the newest; decisions; compare; why"],
  [["f", "g"], "Copy the fork command, or the git command"],
  [["u"], "Up to the runs"],
  [["/"], "Filter the runs, or search one"],
  [["t"], "Light or dark"],
  [["?"], "This help"],
];

export function helpDialog() {
  const line = ([keys, meaning]) => [h("dt", keys.map((key) => h("kbd", key))), h("dd", meaning)];
  const dialog = h("dialog", { onclick: () => dialog.close() }, h("h2", "Keys"), h("dl", HELP.map(line)));
  return dialog;
}

/** `page` gives the page that is shown; `more` holds further actions by their keys. */
export function listenToKeys(page, more) {
  const inRun = (view) => () => page().run !== undefined && go(page().placeOf(view));
  const copy = (selector) => () => document.querySelector(`.commands > ${selector} button`)?.click();
  const tab = (name) => () => page().run !== undefined && go({ ...here(), tab: name }, { quietly: true });
  const whileTyping = { ArrowDown: () => page().move(1), ArrowUp: () => page().move(-1), Enter: () => page().open?.() };
  const actions = {
    ...whileTyping,
    ...Object.fromEntries(Object.keys(TABS).map((name, index) => [index + 1, tab(name)])),
    j: whileTyping.ArrowDown,
    k: whileTyping.ArrowUp,
    s: inRun(null),
    d: inRun("decisions"),
    c: inRun("compare"),
    w: inRun("why"),
    f: copy(":first-child"),
    g: copy(":last-child"),
    u: () => go({}),
    "/": () => page().filter?.focus(),
    ...more,
  };
  document.addEventListener("keydown", (event) => {
    const { target, key } = event;
    if (event.ctrlKey || event.metaKey || event.altKey || target.closest("select, dialog")) return;
    if (key === "Escape") return target.blur();
    if (key === "Enter" && target.closest("a, button, summary, [tabindex]")) return;
    const action = (target.closest("input") ? whileTyping : actions)[key];
    if (!action) return;
    event.preventDefault();
    action();
  });
}
