// Building elements. Everything that is not an element goes in as text: nothing here ever parses markup.

// Controls and direction overrides would let a name pass for another, so they are spelt out.
const INVISIBLE = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]|\r(?!\n)/gu;
const LONGEST_PRESS = 3000;

export function visible(text) {
  return String(text).replace(INVISIBLE, (found) => `\\u${found.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/** h("a.link.dim", { href, onclick }, "text", child, [more]). False, null and undefined are left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  const options = rest[0]?.constructor === Object ? rest.shift() : {};
  return fill(withAttributes(element, options), rest);
}

export function svg(tag, options, ...children) {
  return fill(withAttributes(document.createElementNS("http://www.w3.org/2000/svg", tag), options), children);
}

function withAttributes(element, options) {
  for (const [name, value] of Object.entries(options)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  return element;
}

/** A control that had the focus hands it on to its successor, which is the one with the same label or link. */
export function fill(element, ...children) {
  const kept = children.flat(Infinity).filter((child) => child !== false && child != null && child !== "");
  const focused = element.firstChild && element.contains(document.activeElement) && document.activeElement;
  element.replaceChildren();
  for (const child of kept) element.append(child instanceof Node ? child : visible(child));
  if (focused && focused !== element) {
    const identity = (control) => control.ariaLabel ?? control.dataset.tab ?? control.hash ?? control.className;
    const successors = [...element.querySelectorAll(focused.tagName)];
    successors.find((control) => identity(control) === identity(focused))?.focus({ preventScroll: true });
  }
  return element;
}

const drawnFrom = new WeakMap();

/** Fill an element unless `key` is as it last was, so that what a reader has opened or selected in it stays. */
export function redraw(element, key, make) {
  const text = JSON.stringify(key);
  if (drawnFrom.get(element) === text) return element;
  drawnFrom.set(element, text);
  newestLoad.delete(element);
  element.removeAttribute("aria-busy");
  return fill(element, make());
}

let released = null;

/** Resolves once no pointer is down and its click has been handled. */
export const untouched = () => released;

document.addEventListener("pointerdown", ({ button, target }) => {
  if (button !== 0 || target.closest("select")) return; // a menu takes the pointer, and its release never comes
  released = new Promise((resolve) => {
    const listening = new AbortController();
    const release = () => (listening.abort(), setTimeout(resolve));
    for (const type of ["pointerup", "pointercancel"]) addEventListener(type, release, { signal: listening.signal });
    setTimeout(release, LONGEST_PRESS);
  });
});

/** Unlike scrollIntoView, it never moves the page. */
export function scrollWithin(list, item) {
  const [outer, inner] = [list, item].map((element) => element.getBoundingClientRect());
  if (inner.top < outer.top || inner.bottom > outer.bottom) list.scrollTop += inner.top - outer.top - outer.height / 2;
}

export function picker(title, options, chosen, choose) {
  const names = options.includes(chosen) ? options : [chosen, ...options];
  const onchange = (event) => choose(names[event.target.selectedIndex]);
  const items = names.map((name) => h("option", { selected: name === chosen && "" }, name));
  return h("select", { onchange, "aria-label": title }, items);
}

export function section(title, ...children) {
  return h("section", h("h3", title), children);
}

export function empty(title, ...advice) {
  return h(".empty", h("h2", title), advice.map((line) => (line instanceof Node ? line : line && h("p", line))));
}

export function problem(error) {
  return h(".empty.problem", { role: "alert" }, h("h2", error.message), error.hint && h("p", error.hint));
}

const newestLoad = new WeakMap();

/** Fill an element with what `make` resolves to, or with its error, unless a later load has begun there. */
export function load(element, make) {
  const mine = Symbol();
  newestLoad.set(element, mine);
  element.setAttribute("aria-busy", "true");
  const finish = (content) => {
    if (newestLoad.get(element) === mine) fill(element, content).removeAttribute("aria-busy");
  };
  (async () => make())().then(finish, (error) => finish(problem(error)));
  return element;
}

/** A long list, a part at a time. */
export function inParts(items, render, size = 100, start = 0) {
  const left = items.length - start - size;
  const onclick = () => more.replaceWith(...inParts(items, render, size, start + size).flat().filter(Boolean));
  const more = h("button.more", { onclick }, `Show more (${left.toLocaleString("en")} left)`);
  return [...items.slice(start, start + size).map((item, n) => render(item, start + n)), ...(left > 0 ? [more] : [])];
}
