// Answering the page's questions from the data in a report.
import { findInReport } from "./matches.js";
import { Pool, TURN_LEVELS } from "./pool.js";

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
      summary: () => ({ ...data.summary, repository: data.repository }),
      totals: () => data.totals,
      branches: () => ({ branches: data.summary.branches }),
      stops: () => ({ rows: data.steps.filter((step) => step.failed || step.kind === "wait") }),
      search: () => findInReport(this, of.text, of.limit),
      graph: () => this.#graph(of),
      step: () => this.#opened({ ...this.#step(of.at), origins: null }),
      call: () => this.#opened(this.#call(of.id)),
      file: () => this.#file(of),
      author: () => this.#author(this.#step(of.at), of.path),
      decisions: () => this.#opened(explained(new Map(data.decisions).get(of.at), "that branch's decisions")),
      diagnosis: () => new Map(data.diagnoses).get(of.at) ?? { verdict: null },
      compare: () => explained(this.#comparison(of.at, of.other_at), "that comparison"),
    };
    return answers[question]();
  }

  async more({ part, path }, outline, start) {
    return this.pool.outline(outline.value, start, part === "turns" && path.length === 1 ? TURN_LEVELS : undefined);
  }

  compares(a, b) {
    return Boolean(this.#comparison(a, b));
  }

  follow() {}

  #comparison(a, b) {
    return this.data.comparisons.find(([one, other]) => one === a && other === b)?.[2];
  }

  #graph({ limit, reaching }) {
    const end = limit + (reaching ? this.rows.indexOf(this.#step(reaching)) : 0);
    return { rows: this.rows.slice(0, end), more: end < this.rows.length, branches: this.data.summary.branches };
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

  #file({ at, path }) {
    const found = this.pool.at(this.#step(at).files.root, path);
    if (!path.length || path.at(-1).endsWith("/")) return { names: [...this.pool.members(found).keys()] };
    return Object.fromEntries(this.pool.outline(found).members);
  }

  /** Follows the links that authors.py describes, to the step that made the value. */
  #author(step, path) {
    let link;
    while (Array.isArray((link = linkFor(step.origins, path)))) {
      [step, path] = [this.steps.get(step.parents[link[0]]), link[1]];
    }
    const contributors = (link.contributors ?? []).map(([id, added]) => [this.steps.get(id), added]);
    return { earlier_contributors: 0, ...link, step, reads: step.reads ?? [], contributors };
  }

  /** A document, with an outline in the place of each value that it names. */
  #opened(part) {
    if (Array.isArray(part)) return part.map((item) => this.#opened(item));
    if (part === null || typeof part !== "object") return part;
    if ("pooled" in part) return this.pool.outline(part.pooled);
    return Object.fromEntries(Object.entries(part).map(([name, item]) => [name, this.#opened(item)]));
  }
}

function explained(answer, what) {
  if (!answer || answer.problem) throw answer?.problem ?? lacking(what, ASK_THE_STORE);
  return answer;
}

/** `shift` is how far into a row of items that moved together the path's own item is. */
function linkFor([own, rest, members], path, shift = 0) {
  const offset = ([key, size]) => (size > 1 ? path[0] - key : key === path[0] ? 0 : -1);
  const member = path.length > 0 && members.find((each) => offset(each) >= 0 && offset(each) < each[1]);
  if (member) return linkFor(member[2], path.slice(1), offset(member));
  const link = path.length ? rest : own;
  if (!Array.isArray(link)) return link;
  const [parent, earlier] = link;
  return [parent, [...(shift ? earlier.with(-1, String(Number(earlier.at(-1)) + shift)) : earlier), ...path]];
}
