// Searching a report, as gitstate/_analysis/search.py searches a run: oldest first, and a call's text where it is new.
import { ownChanges } from "./changes.js";
import { pointer } from "./words.js";

const AROUND = 60;

export const searchPattern = (text) => new RegExp(text.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"), "iu");

export function findInReport(report, text, limit) {
  const found = new ReportSearch(report, searchPattern(text)).matches();
  const matches = [];
  for (const match of found) {
    if (matches.length === limit) return { matches, more: true };
    matches.push(match);
  }
  return { matches, more: false };
}

class ReportSearch {
  #holds = new Map();
  #seenInCalls = new Set();

  constructor(report, pattern) {
    Object.assign(this, { report, pattern, pool: report.pool });
  }

  *matches() {
    for (const step of this.report.data.steps) {
      for (const [part, path, whole] of this.#inStep(step)) {
        const hit = this.pattern.exec(whole);
        if (!hit) continue;
        const [start, end] = [hit.index, hit.index + hit[0].length];
        const before = (start > AROUND ? "…" : "") + whole.slice(Math.max(start - AROUND, 0), start);
        const after = whole.slice(end, end + AROUND) + (whole.length > end + AROUND ? "…" : "");
        yield { step, part, path, before, text: hit[0], after };
      }
    }
  }

  /** Each text that may match, after its part and path. */
  *#inStep(step) {
    const { pool, report } = this;
    for (const { id, kind, name } of step.calls ?? []) {
      if (kind === "tool" && name !== step.name) yield ["call", "name", name];
      for (const body of ["request", "response", "error"]) {
        yield* this.#inValue("call", report.calls.get(id)?.[body]?.pooled, [body], this.#seenInCalls);
      }
    }
    if (step.parents.length) yield ["step", "name", step.name];
    if (step.error) yield ["step", "error", step.error];
    for (const [name, { pooled }] of step.record ?? []) yield* this.#inValue("step", pooled, [name]);
    if (step.parents.length > 1) return; // what a merge brings is found where it was written
    for (const { path, old, lines } of step.more_changes ? [{ path: [] }] : ownChanges(step)) {
      if (!old && !lines && /\D/.test(path.at(-1) ?? "")) yield ["state", pointer(path), path.at(-1)];
      yield* this.#inValue("state", pool.at((step.listed ?? step.state).pooled, path), path);
    }
    yield* this.#inFiles(step.files?.root, report.steps.get(step.parents[0])?.files?.root, "");
  }

  *#inFiles(folder, earlier, prefix) {
    const { pool } = this;
    for (const [name, value] of folder === earlier || !this.#mayMatch(folder) ? [] : pool.members(folder)) {
      const old = pool.child(earlier, name);
      if (name.endsWith("/")) yield* this.#inFiles(value, old, prefix + name);
      else if (value !== old && this.#mayMatch(value)) {
        const [before, after] = [old, value].map((file) => pool.text(pool.child(file, "text")).split("\n"));
        const known = new Set(before);
        for (const [n, line] of after.entries()) if (!known.has(line)) yield ["file", `${prefix}${name}:${n + 1}`, line];
      }
    }
  }

  /** With `seen`, each value is looked into only once. */
  *#inValue(part, value, path, seen) {
    const { pool } = this;
    if (!this.#mayMatch(value) || seen?.has(value)) return;
    seen?.add(value);
    const type = pool.type(value);
    if (type !== "object" && type !== "list") return yield [part, pointer(path), pool.text(value)];
    for (const [key, inner] of type === "object" ? pool.members(value) : pool.items(value).entries()) {
      if (type === "object" && !seen?.has(key)) yield [part, pointer([...path, key]), key];
      if (type === "object") seen?.add(key);
      yield* this.#inValue(part, inner, [...path, String(key)], seen);
    }
  }

  /** Remembered for each value and rope, so a list that only grew costs what it gained. */
  #mayMatch(value) {
    if (value === undefined) return false;
    if (!this.#holds.has(value)) {
      const inner = this.pool.inner(value);
      const isSearched = ["text", "number"].includes(this.pool.type(value));
      const holds = isSearched ? this.pattern.test(this.pool.text(value)) : inner.some((each) => this.#mayMatch(each));
      this.#holds.set(value, holds);
    }
    return this.#holds.get(value);
  }
}
