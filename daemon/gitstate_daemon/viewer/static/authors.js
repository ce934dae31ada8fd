// Which step wrote a value, worked out inside a report: an answer for every path of every step would not fit in it.
// It follows gitstate/_analysis/blame.py, but takes a merge's first parent for its base, as a fan-out's is.

const PICKING_RULES = ["agree", "first", "last", "max", "min"];
const isWithin = (path, ancestor) => ancestor.every((key, depth) => key === path[depth]);

export class Authors {
  constructor(pool, steps) {
    this.pool = pool;
    this.steps = steps;
  }

  find(id, path) {
    const [step, writtenAt] = this.#lastWriter(this.steps.get(id), path);
    const before = this.#value(this.steps.get(step.parents[0]), writtenAt);
    const sides = step.parents.slice(1).map((parent) => this.steps.get(parent));
    const contributors = sides
      .filter((side) => this.#value(side, writtenAt) !== before)
      .map((side) => ({ step: this.#lastWriter(side, writtenAt)[0], added: "" }));
    return { step, reads: step.reads, rule: this.#rule(step, writtenAt), contributors, earlier_contributors: 0 };
  }

  #value(step, path) {
    return this.pool.at(step?.state?.pooled, path);
  }

  #rule(step, path) {
    return step.merge?.rules.find(([, , keys]) => isWithin(path, keys))?.[1];
  }

  #lastWriter(step, path) {
    for (let source; (source = this.#source(step, path)); ) [step, path] = source;
    return [step, path];
  }

  /** The parent that had the value, and its path there; null if this step made it. */
  #source(step, path) {
    const parents = step.parents.map((id) => this.steps.get(id));
    if (step.kind === "adopt") return [parents.at(-1), path];
    if (parents.length > 1) return this.#mergedFrom(step, parents, path);
    if (!parents.length || step.writes.some((written) => isWithin(written, path))) return null;
    const earlier = this.#carried(this.#value(parents[0], []), this.#value(step, []), path);
    return earlier && [parents[0], earlier];
  }

  #carried(old, now, path) {
    const [pool, earlier] = [this.pool, []];
    for (const [depth, key] of path.entries()) {
      if (old === now) return [...earlier, ...path.slice(depth)];
      const inLists = pool.type(old) === "list" && pool.type(now) === "list";
      const moved = inLists && pool.child(old, key) !== pool.child(now, key);
      const was = moved ? String(indexBefore(pool.items(old), pool.items(now), Number(key))) : key;
      earlier.push(was);
      [old, now] = [pool.child(old, was), pool.child(now, key)];
    }
    return old === now ? earlier : null;
  }

  #mergedFrom(merge, parents, path) {
    if (merge.merge?.resolved.some(([, keys]) => isWithin(path, keys))) return null;
    const depth = path.findIndex((_, n) => this.pool.type(this.#value(merge, path.slice(0, n))) === "list");
    if (depth >= 0) return this.#itemFrom(merge, parents, path, depth);
    const [rule, value, base] = [this.#rule(merge, path), this.#value(merge, path), this.#value(parents[0], path)];
    if (!rule && value === base) return [parents[0], path];
    const changed = parents.filter((parent) => this.#value(parent, path) !== base);
    const holders = parents.filter((parent) => this.#value(parent, path) === value);
    if (!holders.length || (changed.length > 1 && rule && !PICKING_RULES.includes(rule))) return null;
    return [holders.at(rule === "last" ? -1 : 0), path];
  }

  /** Equal items are told apart by counting: the target's come first, then what each branch added. */
  #itemFrom(merge, parents, path, depth) {
    const [home, index] = [path.slice(0, depth), Number(path[depth])];
    const rule = this.#rule(merge, home);
    if (!rule || PICKING_RULES.includes(rule)) {
      const whole = this.#mergedFrom(merge, parents, home);
      return whole && [whole[0], path];
    }
    const item = this.#value(merge, [...home, path[depth]]);
    const places = (step) => {
      const list = this.#value(step, home);
      const items = this.pool.type(list) === "list" ? this.pool.items(list) : [];
      return items.flatMap((other, place) => (other === item ? [[step, place]] : []));
    };
    const inTarget = places(parents[0]);
    const origins = [...inTarget, ...parents.slice(1).flatMap((parent) => places(parent).slice(inTarget.length))];
    const origin = origins[places(merge).filter(([, place]) => place < index).length];
    return origin && [origin[0], [...home, String(origin[1]), ...path.slice(depth + 1)]];
  }
}

/** Where an item stood before its list was edited, or lost items at its front. */
function indexBefore(old, now, index) {
  let [start, ending] = [0, 0];
  while (start < old.length && old[start] === now[start]) start++;
  while (start + ending < Math.min(old.length, now.length) && old.at(-1 - ending) === now.at(-1 - ending)) ending++;
  if (index >= now.length - ending) return index + old.length - now.length;
  const [before, after] = [old.slice(start, old.length - ending), now.slice(start, now.length - ending)];
  const dropped = Math.max(before.indexOf(after[0]), 0);
  const slid = before.slice(dropped).every((item, n) => item === after[n]);
  const was = index + (slid ? dropped : 0);
  return was < old.length - ending ? was : -1;
}
