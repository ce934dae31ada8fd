// One run's page: how the run stands, and below that its steps, its decisions, a comparison or what `why` found.
import { href } from "./address.js";
import { CompareView } from "./compare.js";
import { DecisionsView } from "./decisions.js";
import { DiagnosisView } from "./diagnosis.js";
import { fill, h, problem, redraw } from "./dom.js";
import { StepsView } from "./run.js";
import { source } from "./source.js";
import { standingNotice } from "./standing.js";
import { badge, count, money, statusBadge } from "./words.js";

const MOST_FORKS_SHOWN = 3;

export class RunPage {
  #summary = null;
  #view = null;
  #viewName = null;
  #turn = Promise.resolve();
  #counting = false;

  constructor(run) {
    this.run = run;
    this.heading = h(".standing");
    this.totals = h("span.dim.totals");
    this.views = h("nav.tabs");
    this.notices = h(".notices");
    this.content = h(".content", { "aria-busy": "true" });
    this.element = h("main.run-page", h("header.run-heading", this.heading, this.views), this.notices, this.content);
    source.follow(this.element, () => this.#inTurn(() => this.#refresh()));
  }

  show(place) {
    this.place = place;
    this.#inTurn(() => place === this.place && this.#show());
  }

  move(offset) {
    this.#view?.move?.(offset);
  }

  open() {
    if (document.activeElement === this.filter) this.#view.finder.submit();
  }

  get filter() {
    return this.#view?.finder?.box;
  }

  /** Where another view opens: at the branch that is being looked at. */
  placeOf(view) {
    const branch = this.#view?.branch;
    return { run: this.run, view, ...(view === "compare" && branch !== "main" && { other_at: branch }) };
  }

  /** After an error the view is built anew, so the page recovers when the run or the daemon is back. */
  #inTurn(work) {
    const fail = (error) => {
      if (this.#summary && document.body.dataset.connection === "offline") return; // what is shown is still true
      this.#summary = this.#viewName = null;
      redraw(this.heading, null, () => h(".first", h("h1", this.run)));
      redraw(this.notices, null, () => null);
      fill(this.content, problem(error)).removeAttribute("aria-busy");
    };
    return (this.#turn = this.#turn.then(work).catch(fail));
  }

  async #show() {
    const { run, place } = this;
    if (!this.#summary) this.#stand(await source.ask("summary", { run }));
    const kinds = { steps: StepsView, decisions: DecisionsView, compare: CompareView, why: DiagnosisView };
    const name = Object.hasOwn(kinds, place.view) ? place.view : "steps";
    if (name !== this.#viewName) {
      const link = (view) => h("a", { "data-view": view, "aria-current": view === name }, view);
      fill(this.views, Object.keys(kinds).map(link));
      [this.#view, this.#viewName] = [new kinds[name](run), name];
      fill(this.content, this.#view.element).removeAttribute("aria-busy");
      this.element.dataset.view = name;
      this.#link();
    }
    await this.#view.show(place, this.#summary);
    this.#explain();
    this.#link();
    this.#count();
  }

  #link() {
    for (const link of this.views.children) {
      const { view } = link.dataset;
      link.href = href(this.placeOf(view === "steps" ? null : view));
      link.classList.toggle("has-news", view === "why" && this.#summary?.diagnosed.length > 0);
    }
  }

  async #refresh() {
    if (!this.#summary) return this.#show();
    const summary = await source.ask("summary", { run: this.run });
    if (summary.version === this.#summary.version) return;
    await this.#view.refresh(summary);
    this.#stand(summary);
    this.#link();
    this.#count();
  }

  #stand(summary) {
    this.#summary = summary;
    const { name, goal, labels, standings } = summary;
    const [main, ...others] = standings;
    const forks = others.filter(({ status }) => status !== "done").slice(0, MOST_FORKS_SHOWN);
    const status = ({ branch, status, ready }) => {
      const shown = statusBadge(status, ready, forks.length > 0 && branch);
      return forks.length ? h("a", { href: href({ run: name, branch }) }, shown) : shown;
    };
    const shown = [main, ...forks];
    redraw(this.heading, [goal, labels, shown.map(({ branch, status, ready }) => [branch, status, ready])], () => [
      h(".first", h("h1", name), shown.map(status), labels.map((label) => badge(label.join("="))), this.totals),
      goal && h("p.goal", { title: goal }, goal),
    ]);
    this.#explain();
  }

  /** Why main has stopped, why a fork has failed, and how the branch that is being looked at stands. */
  #explain() {
    const summary = this.#summary;
    const failed = summary.standings.filter(({ status }) => status === "failed").slice(0, MOST_FORKS_SHOWN);
    const matters = (standing) => ["main", this.#view?.branch].includes(standing.branch) || failed.includes(standing);
    const stopped = summary.standings.filter((standing) => standing.status !== "running" && matters(standing));
    redraw(this.notices, stopped, () => [
      source.data?.omitted && h("p.why.omitted", source.data.omitted),
      stopped.map((standing) => standingNotice(summary, standing)),
    ]);
  }

  /** Totals take a walk of the whole run, so the page never waits for them. */
  async #count() {
    const summary = this.#summary;
    if (this.#counting || !summary || this.counted === summary) return;
    this.#counting = true;
    const { steps, tokens, cost, unpriced } = await source.ask("totals", { run: this.run }).catch(() => ({}));
    [this.#counting, this.counted] = [false, summary];
    const spent = [tokens > 0 && count(tokens, "token"), cost && money(cost, unpriced)].filter(Boolean);
    if (steps >= 0) fill(this.totals, [count(steps, "step"), ...spent].join(" · "));
    this.#count();
  }
}
