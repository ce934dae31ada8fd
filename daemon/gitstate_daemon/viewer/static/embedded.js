// Answering the page's questions from the data in a report.
import { Authors } from "./authors.js";
import { Pool } from "./pool.js";

const lacking = (what, hint) => ({ message: `This report does not hold ${what}.`, hint });
const ASK_THE_STORE = "`gitstate ui` shows it, where the run itself is at hand.";

export class EmbeddedSource {
  isReport = true;

  constructor(data, sheets) {
    this.data = data;
    this.pool = new Pool(sheets);
    this.steps = new Map(data.steps.map((step) => [step.id, step]));
    this.rows = [...data.steps].reverse();
    this.calls = new Map(data.calls);
  }

  async ask(question, of = {}) {
    const { data } = this;
    const answers = {
      names: () => ({ names: [data.summary.name] }),
      summary: () => data.summary,
      totals: () => data.totals,
      branches: () => ({ branches: data.branches }),
      graph: () => this.#graph(of),
      step: () => this.#opened(this.#step(of.at)),
      call: () => this.#opened(this.#call(of.id)),
      author: () => new Authors(this.pool, this.steps).find(of.at, of.path),
      decisions: () => this.#opened(this.#explained(data.decisions, of.at, "that branch's decisions")),
      compare: () => this.#explained(of.at === "main" ? data.comparisons : [], of.other_at, "that comparison"),
    };
    return answers[question]();
  }

  async more(_place, outline, start) {
    return this.pool.outline(outline.value, start);
  }

  follow() {}

  #graph({ limit, reaching }) {
    const end = limit + (reaching ? this.rows.indexOf(this.#step(reaching)) : 0);
    const { branches, repository } = this.data;
    return { rows: this.rows.slice(0, end), more: end < this.rows.length, branches, repository };
  }

  #step(at) {
    const step = this.steps.get(at) ?? this.rows.find(({ id }) => id.startsWith(at));
    if (!step) throw lacking(`the step ${at}`, "Check the link, or choose a step from the graph.");
    return step;
  }

  #call(id) {
    if (!this.calls.has(id)) throw lacking("the call's text", "The run's prompts and answers were left out.");
    return this.calls.get(id);
  }

  #explained(byBranch, branch, what) {
    const answer = new Map(byBranch).get(branch);
    if (!answer || answer.problem) throw answer?.problem ?? lacking(what, ASK_THE_STORE);
    return answer;
  }

  /** A document, with an outline in the place of each value that it names. */
  #opened(part) {
    if (Array.isArray(part)) return part.map((item) => this.#opened(item));
    if (part === null || typeof part !== "object") return part;
    if ("pooled" in part) return this.pool.outline(part.pooled);
    return Object.fromEntries(Object.entries(part).map(([name, item]) => [name, this.#opened(item)]));
  }
}
