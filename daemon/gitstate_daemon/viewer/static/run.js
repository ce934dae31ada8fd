// The view of a run's steps: the graph, and beside it the selected step. With none selected, it follows the newest.
import { go, href } from "./address.js";
import { stepCommands } from "./commands.js";
import { fill, h, inParts, load, problem } from "./dom.js";
import { Graph } from "./graph.js";
import { source } from "./source.js";
import { stepBody, stepHeading, tabBar } from "./step.js";
import { badge } from "./words.js";

const FIRST_ROWS = 100;
const MOST_BRANCHES_LISTED = 12;

export class StepsView {
  #limit = FIRST_ROWS;
  #history = null;
  #reading = Promise.resolve();
  #shown = null;

  constructor(run) {
    this.run = run;
    this.graph = new Graph((at) => href({ ...this.place, at }), () => this.#readOlder());
    this.branches = h(".branches.chips");
    this.panel = h("article.step");
    this.element = h(".split", h("aside", this.branches, this.graph.element), this.panel);
  }

  async show(place, summary) {
    this.place = place;
    this.summary = summary;
    if (!this.#history) await this.#read();
    await this.#showStep(true);
  }

  async refresh(summary) {
    this.summary = summary;
    await this.#read();
    await this.#showStep(false);
  }

  move(offset) {
    const at = this.graph.neighbour(offset);
    this.graph.select(at, { scroll: true });
    if (at) go((this.place = { ...this.place, at }), { quietly: true });
  }

  /** Reads take turns, so that an older answer never replaces a newer one. */
  #read(reaching) {
    const read = async () => {
      const limit = reaching ? FIRST_ROWS : this.#limit;
      const history = (this.#history = await source.ask("graph", { run: this.run, limit, reaching }));
      this.#limit = Math.max(this.#limit, history.rows.length);
      const link = ([name, at]) => h("a", { href: href({ run: this.run, at }) }, badge(name, "branch"));
      const links = inParts(history.branches, link, MOST_BRANCHES_LISTED);
      fill(this.branches, links.length > 1 && [h("span.dim", "Branches"), links]);
      this.graph.show(history.rows, history.branches);
    };
    return (this.#reading = this.#reading.then(read, read));
  }

  #readOlder() {
    if (!this.#history.more || this.#limit > this.#history.rows.length) return;
    this.#limit *= 2;
    this.#read().catch((error) => fill(this.branches, problem(error)));
  }

  /** A failed run opens at its failure, which may be on a parallel branch that was never merged. */
  #newest() {
    const { rows, branches } = this.#history;
    const above = rows.slice(0, rows.findIndex(({ id }) => id === branches[0][1]) + 1);
    const parents = new Set(above.flatMap((row) => row.parents));
    const stopped = { failed: "failure", waiting: "wait" }[this.summary.status];
    const isCause = (row) => row.kind === stopped && !parents.has(row.id) && /^main($|[.-])/.test(row.branch);
    return above.find(isCause)?.id ?? branches[0][1];
  }

  async #showStep(scroll) {
    const { run, place } = this;
    const [[, main]] = this.#history.branches;
    if (!place.at && !this.graph.has(main)) await this.#read(main); // a wide fan-out can fill the first rows
    const [at, tab] = [place.at ?? this.#newest(), place.tab ?? "changes"];
    this.graph.select(this.#shown?.at === at ? this.#shown.id : at, { scroll });
    if (this.#shown?.at === at && this.#shown.tab === tab) return;
    const shown = (this.#shown = { at, tab, id: at });
    const asked = source.ask("step", { run, at });
    load(this.panel, async () => {
      const step = await asked;
      return [
        stepHeading(step),
        tabBar([step], tab, (name) => href({ ...place, at: step.id, tab: name })),
        h(".body", stepBody(run, step, tab)),
        stepCommands({ run, ...this.#history }, step),
      ];
    });
    const step = await asked.catch(() => null);
    if (!step || shown !== this.#shown) return;
    shown.id = step.id;
    if (!this.graph.has(step.id)) await this.#read(step.id);
    if (place === this.place) this.graph.select(step.id, { scroll });
  }
}
