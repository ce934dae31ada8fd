// Finding a step: by a text that it holds, or among the failures and waits. The results take the graph's place.
import { go, href } from "./address.js";
import { h, inParts, load, redraw, scrollWithin } from "./dom.js";
import { searchPattern } from "./matches.js";
import { source } from "./source.js";
import { count, revision, stepTitle } from "./words.js";

const [FIRST_MATCHES, TYPING_PAUSE, MOST_MARKS] = [100, 250, 500];
const TAB_FOR_PART = { call: "calls", file: "changes", state: "changes", step: "changes" };
const STOPS = { failure: (row) => row.failed, wait: (row) => row.kind === "wait" };

export class Finder {
  #committed = [];
  #stops = [];
  #asked = null;
  #typing = 0;
  #counting = false;
  #opensFirst = false;

  constructor(run) {
    this.run = run;
    const oninput = () => {
      clearTimeout(this.#typing);
      this.#typing = setTimeout(() => this.#ask({ find: this.box.value || null }), TYPING_PAUSE);
    };
    this.box = h("input", { type: "search", placeholder: "Search this run", "aria-label": "Search", oninput });
    this.jumps = h(".jumps.chips");
    this.results = h("nav.results", { hidden: "", "aria-label": "Results" });
  }

  get isOpen() {
    return !this.results.hidden;
  }

  show(place) {
    this.place = place;
    const { find, stops } = place;
    if (document.activeElement !== this.box) this.box.value = find ?? "";
    this.results.hidden = !find && !Object.hasOwn(STOPS, stops ?? "");
    this.#drawJumps();
    if (find && find !== this.#asked) this.#search(find, FIRST_MATCHES);
    this.#asked = find;
    this.#markSelected();
  }

  /** The stops take a walk of the run, so the page never waits for them. */
  async refresh(summary) {
    this.summary = summary;
    if (this.#counting) return void (this.isBehind = true);
    [this.#counting, this.isBehind] = [true, false];
    this.#committed = (await source.ask("stops", { run: this.run }).catch(() => ({ rows: this.#committed }))).rows;
    this.#stops = [...this.#committed, ...this.summary.standings.flatMap(({ stop }) => stop ?? [])];
    this.#counting = false;
    this.#drawJumps();
    if (this.isBehind) this.refresh(this.summary);
  }

  /** Go to the next match of what has been typed, even if its search has not begun. */
  submit() {
    clearTimeout(this.#typing);
    const find = this.box.value || null;
    this.#opensFirst = find !== (this.place.find ?? null) || this.results.hasAttribute("aria-busy");
    if (find !== (this.place.find ?? null)) this.#ask({ find });
    else if (find && !this.#opensFirst) this.move(1);
  }

  move(offset) {
    const links = [...this.results.querySelectorAll("a[href]")];
    const next = links[Math.max(links.findLastIndex((link) => link.ariaCurrent === "true") + offset, 0)];
    if (next) location.replace(next.hash);
  }

  #ask(changes) {
    go({ ...this.place, find: null, stops: null, match: null, ...changes }, { quietly: true });
  }

  #drawJumps() {
    const chosen = this.place.find ? null : this.place.stops;
    const lists = Object.entries(STOPS).map(([kind, fits]) => [kind, this.#stops.filter(fits).reverse()]);
    const button = ([kind, rows]) => {
      const jump = { stops: kind, at: rows[0]?.id, match: 0, tab: "changes" };
      const options = { onclick: () => this.#ask(kind === chosen ? {} : jump), "aria-pressed": `${kind === chosen}` };
      return rows.length > 0 && h(`button.small.${kind}`, options, count(rows.length, kind));
    };
    const key = [chosen, this.#stops.length, this.#stops.at(-1)];
    redraw(this.jumps, key, () => lists.map(button));
    const rows = lists.find(([kind]) => kind === chosen)?.[1];
    const link = (row, index) => this.#result(row, index, "changes", row.note);
    if (rows) redraw(this.results, key, () => inParts(rows, link, 200));
    this.#markSelected();
  }

  #search(text, limit) {
    redraw(this.results, [text], () => null);
    load(this.results, async () => {
      const { matches, more } = await source.ask("search", { run: this.run, text, limit });
      const link = ({ step, part, path, before, text: hit, after }, index) =>
        this.#result(step, index, TAB_FOR_PART[part], [before, h("mark", hit), after], `${part} ${path}`);
      const onclick = () => this.#search(text, 4 * limit);
      setTimeout(() => this.#showFirst(text));
      return [
        h("p.dim", matches.length ? `${more ? "The first " : ""}${count(matches.length, "place")}` : "Nothing holds it."),
        matches.map(link),
        more && h("button.more", { onclick }, "Show more"),
      ];
    });
  }

  #result(step, match, tab, excerpt, where) {
    const { run, find, stops } = this.place;
    return h(
      "a.found",
      { href: step && href({ run, find, stops, at: step.id, tab, match }), "data-match": match },
      h(".first", step ? [stepTitle(step), h("span.revision", revision(step))] : h("span.dim", "In no step")),
      where && h("code.dim", where),
      h("p", excerpt),
    );
  }

  #showFirst(text) {
    this.#markSelected();
    if (!this.#opensFirst || text !== this.place.find) return;
    this.#opensFirst = false;
    this.move(1);
  }

  #markSelected() {
    for (const link of this.results.querySelectorAll("a")) {
      const [was, is] = [link.ariaCurrent, String(link.dataset.match === this.place.match)];
      link.ariaCurrent = is;
      if (is === "true" && was !== is) scrollWithin(this.results, link);
    }
  }
}

/** Keep marking, in all that `element` comes to show, the text that `sought` gives. */
export function highlightIn(element, sought) {
  const mark = () => {
    const [ranges, pattern] = [[], sought() && new RegExp(searchPattern(sought()), "giu")];
    const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
    while (pattern && ranges.length < MOST_MARKS && texts.nextNode()) {
      for (const { index, 0: hit } of texts.currentNode.data.matchAll(pattern)) {
        const [startContainer, endContainer] = [texts.currentNode, texts.currentNode];
        ranges.push(new StaticRange({ startContainer, endContainer, startOffset: index, endOffset: index + hit.length }));
      }
    }
    CSS.highlights?.set("found", new Highlight(...ranges));
  };
  new MutationObserver(mark).observe(element, { childList: true, subtree: true });
  return mark;
}
