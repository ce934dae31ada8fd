// One run's page: how the run stands, and below that its steps, its decisions or a comparison.
import { href } from "./address.js";
import { CompareView } from "./compare.js";
import { DecisionsView } from "./decisions.js";
import { fill, h, problem } from "./dom.js";
import { StepsView } from "./run.js";
import { source } from "./source.js";
import { count, statusBadge } from "./words.js";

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
    this.content = h(".content", { "aria-busy": "true" });
    this.element = h("main.run-page", h("header.run-heading", this.heading, this.views), this.content);
    source.follow(this.element, () => this.#inTurn(() => this.#refresh()));
  }

  show(place) {
    this.place = place;
    this.#inTurn(() => place === this.place && this.#show());
  }

  move(offset) {
    this.#view?.move?.(offset);
  }

  /** After an error the view is built anew, so the page recovers when the run or the daemon is back. */
  #inTurn(work) {
    const fail = (error) => {
      if (this.#summary && document.body.classList.contains("offline")) return; // what is shown is still true
      this.#summary = this.#viewName = null;
      fill(this.content, problem(error)).removeAttribute("aria-busy");
    };
    return (this.#turn = this.#turn.then(work).catch(fail));
  }

  async #show() {
    const { run, place } = this;
    if (!this.#summary) this.#stand(await source.ask("summary", { run }));
    const kinds = { steps: StepsView, decisions: DecisionsView, compare: CompareView };
    const name = Object.hasOwn(kinds, place.view) ? place.view : "steps";
    if (name !== this.#viewName) {
      const link = (view) =>
        h("a", { href: href({ run, view: view === "steps" ? null : view }), "aria-current": view === name }, view);
      fill(this.views, Object.keys(kinds).map(link));
      [this.#view, this.#viewName] = [new kinds[name](run), name];
      fill(this.content, this.#view.element).removeAttribute("aria-busy");
    }
    await this.#view.show(place, this.#summary);
    this.#count();
  }

  async #refresh() {
    if (!this.#summary) return this.#show();
    const summary = await source.ask("summary", { run: this.run });
    if (summary.version === this.#summary.version) return;
    await this.#view.refresh(summary);
    this.#stand(summary);
    this.#count();
  }

  #stand(summary) {
    this.#summary = summary;
    const { name, status, goal, error, waits } = summary;
    fill(
      this.heading,
      h(".first", h("h1", name), statusBadge(status), this.totals),
      goal && h("p.goal", { title: goal }, goal),
      error && h("p.why.failed", error),
      waits.length > 0 && h("p.why.waiting", `Waiting for ${waits.join(", ")}. \`gitstate send\` answers it.`),
    );
  }

  /** Totals take a walk of the whole run, so the page never waits for them. */
  async #count() {
    const summary = this.#summary;
    if (this.#counting || !summary || this.counted === summary) return;
    this.#counting = true;
    const { steps, tokens } = await source.ask("totals", { run: this.run }).catch(() => ({}));
    [this.#counting, this.counted] = [false, summary];
    if (steps) fill(this.totals, count(steps, "step"), tokens > 0 && ` · ${count(tokens, "token")}`);
    this.#count();
  }
}
