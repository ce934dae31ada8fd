// The view of a run's steps: the graph, and beside it the selected step. With none selected, it follows the newest.
import { go, href } from "./address.js";
import { stepCommands } from "./commands.js";
import { fill, h, load, problem, redraw } from "./dom.js";
import { Finder, highlightIn } from "./finder.js";
import { Graph } from "./graph.js";
import { source } from "./source.js";
import { shownTab, stepBody, stepHeading, tabBar } from "./step.js";
import { badge, clock } from "./words.js";

const FIRST_ROWS = 100;
const MOST_BRANCHES_LISTED = 12;
const LANE_ENDING = /^(-\w{7})?(\.\d+\.\d+)+$/;

export class StepsView {
  #limit = FIRST_ROWS;
  #history = null;
  #reading = Promise.resolve();
  #shown = null;
  #followed = null;
  #listsAll = false;

  constructor(run) {
    this.run = run;
    this.graph = new Graph((at) => href({ ...this.place, at, branch: null }), () => this.#readOlder());
    this.finder = new Finder(run);
    const onclick = () => go({ ...this.place, at: this.place.at ? null : this.#shown?.id }, { quietly: true });
    this.follow = h("button.small.follow", { onclick, title: "Show each new step as it comes" }, "Follow");
    [this.branches, this.inFlight, this.commands] = [h(".branches.chips"), h(".in-flight"), h("footer.commands")];
    this.panel = h("article.step", { onclick: (event) => this.#holdForReader(event) });
    this.highlight = highlightIn(this.panel, () => this.place.find);
    const tools = h(".tools", this.finder.box, !source.isReport && this.follow, this.finder.jumps);
    const aside = h("aside", tools, this.branches, this.inFlight, this.graph.element, this.finder.results);
    this.element = h(".split", aside, this.panel);
  }

  /** The named branch that the shown step is on. */
  get branch() {
    const own = this.#shown?.step?.branch ?? "";
    const holders = (this.#history?.branches ?? []).filter(([name]) => `${own}.`.startsWith(`${name}.`));
    return holders.map(([name]) => name).sort().at(-1) ?? "main";
  }

  async show(place, summary) {
    const isFirst = !this.#history;
    [this.place, this.summary] = [place, summary];
    this.follow.ariaPressed = String(!place.at);
    this.finder.show(place);
    this.graph.element.hidden = this.finder.isOpen;
    this.highlight();
    if (isFirst) await this.#read();
    this.#showInFlight();
    await this.#showStep(true);
    if (isFirst) this.finder.refresh(summary);
  }

  async refresh(summary) {
    this.summary = summary;
    await this.#read();
    this.#showInFlight();
    await this.#showStep(!this.place.at);
    this.finder.refresh(summary);
  }

  move(offset) {
    if (this.finder.isOpen) return this.finder.move(offset);
    const at = this.graph.neighbour(offset);
    this.graph.select(at, { scroll: true });
    if (at) go((this.place = { ...this.place, at }), { quietly: true });
  }

  /** The next step would take away what a reader has just opened, so opening something turns Follow off. */
  #holdForReader(event) {
    const opensSomething = event.composedPath().some((element) => element.matches?.(".more, .fold, .traceable, summary"));
    if (opensSomething && !this.place.at && !source.isReport && this.#shown?.step) {
      go((this.place = { ...this.place, at: this.#shown.step.id }), { quietly: true });
    }
  }

  /** Reads take turns, so that an older answer never replaces a newer one. */
  #read(reaching) {
    const read = async () => {
      const limit = reaching ? FIRST_ROWS : this.#limit;
      const history = (this.#history = await source.ask("graph", { run: this.run, limit, reaching }));
      this.#limit = Math.max(this.#limit, history.rows.length);
      this.#showBranches();
      this.graph.show(history.rows, history.branches, { keepsPlace: Boolean(this.place.at) });
    };
    return (this.#reading = this.#reading.then(read, read));
  }

  #readOlder() {
    if (!this.#history.more || this.#limit > this.#history.rows.length) return;
    this.#limit *= 2;
    this.#read().catch((error) => fill(this.branches, problem(error)));
  }

  #showBranches() {
    const names = this.#history.branches.map(([name]) => name);
    const listed = this.#listsAll ? names : names.slice(0, MOST_BRANCHES_LISTED);
    const link = (branch) => h("a", { href: href({ run: this.run, branch }) }, badge(branch, "branch"));
    const onclick = () => ((this.#listsAll = true), this.#showBranches());
    const more = listed.length < names.length && h("button.more", { onclick }, "Show more");
    const key = [listed.toSorted(), Boolean(more)];
    redraw(this.branches, key, () => names.length > 1 && [h("span.dim", "Branches"), listed.map(link), more]);
  }

  #showInFlight() {
    const running = this.summary.standings.filter(({ status }) => status === "running");
    const steps = running.flatMap(({ branch, in_flight }) => (in_flight.length ? in_flight : [{ branch }]));
    const line = ({ name, branch, since }) => {
      const where = h("span.revision", branch, since && ` since ${clock(since)}`);
      return h("p", badge("running", "status.running"), h("span.name", name), where);
    };
    redraw(this.inFlight, steps, () => steps.map(line));
  }

  /** The branch that the address names; else one that runs, and after that the one that ran last. */
  #branchToFollow() {
    const names = this.#history.branches.map(([name]) => name);
    const running = this.summary.standings.filter(({ status }) => status === "running").map(({ branch }) => branch);
    if (running.length && !running.includes(this.#followed)) this.#followed = running[0];
    return [this.place.branch, this.#followed].find((name) => names.includes(name));
  }

  /** A run opens where it stopped or is at work, which may be on a parallel branch that is not merged. */
  async #newest() {
    const followed = this.#branchToFollow();
    if (!followed && this.summary.latest) return this.summary.latest;
    const branch = followed ?? "main";
    const headOf = () => new Map(this.#history.branches).get(branch);
    if (!this.graph.has(headOf())) await this.#read(headOf()); // a wide fan-out can fill the first rows
    const { rows } = this.#history;
    const above = rows.slice(0, rows.findIndex(({ id }) => id === headOf()) + 1);
    const parents = new Set(above.flatMap((row) => row.parents));
    const status = this.summary.standings.find((standing) => standing.branch === branch)?.status;
    const isLane = (row) => row.branch.startsWith(branch) && LANE_ENDING.test(row.branch.slice(branch.length));
    const fits = (row) => status === "running" || row.kind === { failed: "failure", waiting: "wait" }[status];
    return above.find((row) => isLane(row) && fits(row) && !parents.has(row.id))?.id ?? headOf();
  }

  async #showStep(scroll) {
    const { run, place } = this;
    const [at, earlier] = [place.at ?? (await this.#newest()), this.#shown];
    const isSame = [earlier?.at, earlier?.id].includes(at);
    this.graph.select(isSame ? earlier.id : at, { scroll });
    if (!isSame || earlier.tab !== place.tab) {
      const shown = (this.#shown = { at, id: isSame ? earlier.id : at, tab: place.tab });
      const asked = source.ask("step", { run, at });
      load(this.panel, async () => this.#stepParts(await asked, place.tab));
      shown.step = await asked.catch(() => null);
      if (!shown.step || shown !== this.#shown) return;
      shown.id = shown.step.id;
      if (!this.graph.has(shown.id)) await this.#read(shown.id);
      if (place === this.place) this.graph.select(shown.id, { scroll });
    }
    this.#linkPanel();
  }

  #stepParts(step, wanted) {
    const tab = shownTab(step, wanted);
    const tabs = tabBar([step], tab, (name) => href({ ...this.place, tab: name }));
    return [stepHeading(step), tabs, h(`.body.${tab}`, h("div", stepBody(this.run, step, tab))), this.commands];
  }

  /** The address and the branches change while a step stays shown. */
  #linkPanel() {
    const { step } = this.#shown;
    for (const link of this.panel.querySelectorAll(":scope > .tabs a")) {
      link.href = href({ ...this.place, tab: link.dataset.tab });
    }
    if (step) redraw(this.commands, [step.id, this.summary.branches.length], () => stepCommands(this.summary, step));
  }
}
