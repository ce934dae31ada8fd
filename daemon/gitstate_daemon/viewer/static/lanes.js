// Laying steps out in lanes, newest first.

/** Lanes beyond the last share it, so that a fan-out of thousands stays narrow. */
export const LAST_LANE = 7;

/** Children still come before parents, but each branch is told whole, which keeps lanes few and short. */
export function branchByBranch(rows, main) {
  const byId = new Map(rows.map((row) => [row.id, row]));
  const children = new Map();
  for (const parent of rows.flatMap((row) => row.parents)) children.set(parent, (children.get(parent) ?? 0) + 1);
  // A fan-out's branches stand as its merge will have them, so that they do not jump when it comes.
  const { compare } = new Intl.Collator("en", { numeric: true });
  const tips = rows.filter((row) => !children.has(row.id)).sort((one, other) => compare(one.branch, other.branch));
  const ready = [...tips.filter((row) => row.id !== main), ...tips.filter((row) => row.id === main)];
  const ordered = [];
  while (ready.length) {
    ordered.push(ready.pop());
    for (const parent of ordered.at(-1).parents) {
      children.set(parent, children.get(parent) - 1);
      if (!children.get(parent) && byId.has(parent)) ready.push(byId.get(parent));
    }
  }
  return ordered;
}

/**
 * For each row: its `lane`, and the lanes that `pass` it by, `arrive` at it from above and `leave` it downwards.
 * Lane 0 is main's.
 */
export function layOut(rows, main) {
  const awaited = [main];
  const awaiting = new Map([[main, [0]]]);
  const drawn = new Set();
  const take = (id) => {
    const free = awaited.indexOf(null, 1);
    const lane = free < 0 ? awaited.length : free;
    awaited[lane] = id;
    return lane;
  };
  const shown = (lanes) => [...new Set(lanes.map((lane) => Math.min(lane, LAST_LANE)))];
  return rows.map((row) => {
    const waiting = awaiting.get(row.id) ?? [take(row.id)];
    const lane = waiting.reduce((one, other) => Math.min(one, other));
    const arrive = waiting.filter((each) => drawn.delete(each));
    const pass = Array.from({ length: LAST_LANE }, (_, each) => each).filter((each) => drawn.has(each));
    if (drawn.size > pass.length) pass.push(LAST_LANE);
    for (const each of waiting) awaited[each] = null;
    const leave = row.parents.map((parent, index) => {
      const its = index ? take(parent) : lane;
      awaited[its] = parent;
      drawn.add(its);
      if (!awaiting.has(parent)) awaiting.set(parent, []);
      awaiting.get(parent).push(its);
      return its;
    });
    return { row, lane: Math.min(lane, LAST_LANE), pass, arrive: shown(arrive), leave: shown(leave) };
  });
}
