// The list of runs. Its filters and its order are in the address, so Back and a bookmark keep them.
import { go, href } from "./address.js";
import { copyable, placeholder, storeCommand } from "./commands.js";
import { empty, fill, h, picker, problem, redraw } from "./dom.js";
import { source } from "./source.js";
import { age, badge, count, figure, moment, money, statusBadge } from "./words.js";

const RUNS_AT_ONCE = 100;
/** Each with the order that a click on it chooses. */
const COLUMNS = [
  ["Run", "name"], ["Status"], ["Goal"], ["Steps", "steps"], ["Tokens", "tokens"], ["Cost", "cost"],
  ["Updated", "updated"],
];

export class RunsPage {
  #limit = RUNS_AT_ONCE;
  #selected = null;
  #found = null;
  #reading = Promise.resolve();

  constructor() {
    const [hint, oninput] = ["Filter by name, goal or label", () => this.#change({ words: this.filter.value || null })];
    this.filter = h("input", { type: "search", "aria-label": "Filter", placeholder: hint, oninput });
    [this.caption, this.pickers] = [h("p.dim"), h(".chips")];
    this.list = h(".list", { "aria-busy": "true" });
    const title = h(".title", h("div", h("h1", "Runs"), this.caption), h(".filters", this.pickers, this.filter));
    this.element = h("main.page.wide", title, this.list);
    source.follow(this.element, () => this.#read(), 1500);
  }

  show(place) {
    this.place = place;
    if (document.activeElement !== this.filter) this.filter.value = place.words ?? "";
    this.#read();
  }

  move(offset) {
    const runs = this.#found?.runs ?? [];
    const index = runs.findIndex(({ name }) => name === this.#selected);
    this.#selected = runs[Math.max(0, Math.min(index + offset, runs.length - 1))]?.name;
    this.#draw();
    this.list.querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
  }

  async open() {
    await this.#read();
    const run = this.#found?.runs.find(({ name }) => name === this.#selected) ?? this.#found?.runs[0];
    if (run) go({ run: run.name });
  }

  #change(changes) {
    go((this.place = { ...this.place, ...changes }), { quietly: true });
  }

  /** Reads take turns, and one that a later place has overtaken is skipped. */
  #read() {
    const { place } = this;
    const read = async () => {
      if (place !== this.place && this.#found) return;
      const [words, status, label] = [place.words ?? "", place.status ?? "", place.label ?? ""];
      this.#found = await source.ask("runs", { words, status, label, order: this.#order(), limit: this.#limit });
      this.#draw();
      if (this.#found.unread && this.element.isConnected) this.#read();
    };
    const fail = (error) => redraw(this.list, [error], () => problem(error)).removeAttribute("aria-busy");
    return (this.#reading = this.#reading.then(read).catch(fail));
  }

  #order() {
    return COLUMNS.find(([, order]) => order === this.place.order)?.[1] ?? "updated";
  }

  #draw() {
    if (!this.#found) return;
    const { runs, fitting, all, unread, store, statuses, labels } = this.#found;
    const unfinished = unread > 0 && `, with ${count(unread, "goal")} still to read`;
    fill(this.caption, fitting < all && `${figure(fitting)} of `, `${count(all, "run")} in ${store}`, unfinished);
    const choice = (title, key, counts) => {
      const [any, names] = [`Any ${key}`, counts.map(([name]) => name)];
      const choose = (name) => this.#change({ [key]: name === any ? null : name });
      return (names.length > 0 || this.place[key]) && picker(title, [any, ...names], this.place[key] ?? any, choose);
    };
    const choices = [statuses, labels].map((counts) => counts.map(([name]) => name));
    redraw(this.pickers, [choices, this.place.status, this.place.label], () => [
      choice("Status", "status", statuses),
      choice("Label", "label", labels),
    ]);
    const rows = runs.map((run) => ({ ...run, age: run.updated && age(run.updated) }));
    const onclick = () => ((this.#limit += RUNS_AT_ONCE), this.#read());
    const table = () => [
      h(".card.runs", h(".run.heads", COLUMNS.map(this.#head, this)), rows.map(this.#row, this)),
      fitting > rows.length && h("button.more", { onclick }, `Show more (${figure(fitting - rows.length)} left)`),
    ];
    const key = [rows, this.#selected, fitting, all, this.#order()];
    redraw(this.list, key, () => (rows.length ? table() : nothingListed(this.#found))).removeAttribute("aria-busy");
  }

  #head([title, order]) {
    const options = { onclick: () => this.#change({ order }), "aria-label": `Sort by ${title.toLowerCase()}` };
    return order ? h("button", { ...options, "aria-pressed": `${order === this.#order()}` }, title) : h("span", title);
  }

  #row(run) {
    const none = () => h("span.dim", "—");
    return h(
      "a.run",
      { href: href({ run: run.name }), "aria-current": String(run.name === this.#selected) },
      h("strong", run.name),
      h("span", statusBadge(run.status, run.ready)),
      h("span.goal", { title: run.goal }, run.labels.map((label) => badge(label)), run.goal),
      h("span", run.steps === undefined ? "" : figure(run.steps)),
      h("span", run.tokens ? figure(run.tokens) : none()),
      h("span", run.cost ? money(run.cost, run.unpriced) : none()),
      h("span.dim", { title: run.updated && moment(run.updated) }, run.age),
    );
  }
}

function nothingListed({ all, store }) {
  if (all) return empty("No run fits the filter.", "It looks at names, goals, labels and statuses.");
  return empty(
    "There are no runs here yet.",
    "They appear as soon as they start. Record any agent as it is, run a workflow, or import a run that you were sent.",
    copyable("record", storeCommand(store, "record", "--", placeholder("python"), placeholder("agent.py"))),
    copyable("run", storeCommand(store, "run", placeholder("workflow.py"), "--goal", "Plan a trip")),
    copyable("import", storeCommand(store, "import", placeholder("run.bundle"))),
  );
}
