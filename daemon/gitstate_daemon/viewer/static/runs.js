// The list of runs, newest first.
import { go, href } from "./address.js";
import { copyable } from "./commands.js";
import { empty, fill, h, problem } from "./dom.js";
import { source } from "./source.js";
import { age, count, figure, moment, statusBadge } from "./words.js";

const RUNS_AT_ONCE = 100;
const COLUMNS = ["Run", "Status", "Goal", "Steps", "Tokens", "Updated"];

export class RunsPage {
  #runs = new Map();
  #totals = new Map();
  #most = RUNS_AT_ONCE;
  #selected = null;
  #listed = [];
  #drawn = "";

  constructor() {
    const [placeholder, oninput] = ["Filter by name, goal or status", () => this.#draw()];
    this.filter = h("input", { type: "search", "aria-label": "Filter", placeholder, oninput });
    this.caption = h("p.dim");
    this.list = h(".list", { "aria-busy": "true" });
    this.element = h("main.page.wide", h(".title", h("div", h("h1", "Runs"), this.caption), this.filter), this.list);
    this.#read().then(() => source.follow(this.element, () => this.#read(), 1500));
  }

  show() {}

  move(offset) {
    const index = this.#listed.findIndex(({ name }) => name === this.#selected);
    this.#selected = this.#listed[Math.max(0, Math.min(index + offset, this.#listed.length - 1))]?.name;
    this.#draw();
    this.list.querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
  }

  open() {
    const run = this.#listed.find(({ name }) => name === this.#selected) ?? this.#listed[0];
    if (run) go({ run: run.name });
  }

  async #read() {
    try {
      const present = new Map();
      for (let start = 0; start !== null; ) {
        const batch = await source.ask("runs", { start });
        for (const run of batch.runs) for (const runs of [present, this.#runs]) runs.set(run.name, run);
        if ((start = batch.next) === null) this.#runs = present;
        fill(this.caption, `${count(this.#runs.size, "run")}${start === null ? "" : " so far"} in ${batch.store}`);
        this.#draw();
        if (!this.element.isConnected) return;
      }
      await this.#count();
    } catch (error) {
      this.#drawn = "";
      fill(this.list, problem(error)).removeAttribute("aria-busy");
    }
  }

  /** Totals take a walk of each run, so they come after the list, and only for the runs in it. */
  async #count() {
    for (const { name, version } of this.#listed) {
      if (!this.element.isConnected) return;
      if (!version || this.#totals.get(name)?.version === version) continue;
      const totals = await source.ask("totals", { run: name }).catch(() => ({}));
      this.#totals.set(name, { ...totals, version });
      this.#draw();
    }
  }

  #draw() {
    const words = this.filter.value.toLowerCase().split(/\s+/);
    const fits = (run) => words.every((word) => `${run.name} ${run.status} ${run.goal}`.toLowerCase().includes(word));
    const fitting = [...this.#runs.values()].filter(fits).sort((one, other) => other.time - one.time);
    this.#listed = fitting.slice(0, this.#most);
    const rows = this.#listed.map((run) => ({ ...run, ...this.#totals.get(run.name), age: run.time && age(run.time) }));
    // Drawing the same again would take the focus from a keyboard's user.
    const drawn = JSON.stringify([rows, this.#selected, fitting.length, this.#runs.size]);
    if (drawn === this.#drawn) return;
    this.#drawn = drawn;
    const onclick = () => ((this.#most += RUNS_AT_ONCE), this.#draw());
    const heads = h(".run.heads", COLUMNS.map((name) => h("span", name)));
    const table = h(".card.runs", heads, rows.map((run) => this.#row(run)));
    const more = fitting.length > rows.length && h("button.more", { onclick }, "Show more");
    fill(this.list, rows.length ? [table, more] : this.#nothing()).removeAttribute("aria-busy");
  }

  #row(run) {
    return h(
      "a.run",
      { href: href({ run: run.name }), "aria-current": String(run.name === this.#selected) },
      h("strong", run.name),
      h("span", statusBadge(run.status)),
      h("span.goal", { title: run.goal }, run.goal),
      h("span", run.steps === undefined ? "" : figure(run.steps)),
      h("span", run.tokens ? figure(run.tokens) : h("span.dim", "—")),
      h("span.dim", { title: run.time && moment(run.time) }, run.age),
    );
  }

  #nothing() {
    if (this.#runs.size) return empty("No run fits the filter.", "It looks at names, goals and statuses.");
    return empty(
      "There are no runs here yet.",
      "They appear as soon as they start. For another store, give --store to `gitstate ui`.",
      copyable("run", "gitstate run workflow.py --id first --goal 'Plan a trip'"),
    );
  }
}
