// A run's steps as a graph. Only the rows in sight are in the document, so its length costs nothing.
import { fill, h, svg } from "./dom.js";
import { LAST_LANE, branchByBranch, layOut } from "./lanes.js";
import { badge, count, revision, stepTitle } from "./words.js";

const [ROW_HEIGHT, LANE_WIDTH, MARGIN] = [46, 15, 18];
const SPARE_ROWS = 8;
const MIDDLE = ROW_HEIGHT / 2;
const SHAPES = {
  merge: "M0 -6.5L6.5 0L0 6.5L-6.5 0Z",
  adopt: "M0 -6.5L6.5 0L0 6.5L-6.5 0Z",
  failure: "M-4.5 -4.5L4.5 4.5M4.5 -4.5L-4.5 4.5",
  fork: "M0 -6L6 5H-6Z",
  start: "M-4.5 -4.5H4.5V4.5H-4.5Z",
};

export class Graph {
  #laid = [];
  #indices = new Map();
  #tips = new Map();
  #drawn = new Map();
  #selected = null;
  #width = 0;

  /** `linkTo` gives a step's address; `onEnd` is called when the oldest row comes near. */
  constructor(linkTo, onEnd) {
    this.linkTo = linkTo;
    this.onEnd = onEnd;
    this.sheet = h(".sheet");
    this.element = h("nav.graph", { onscroll: () => this.#draw(), "aria-label": "Steps, newest first" }, this.sheet);
    new ResizeObserver(() => this.#draw()).observe(this.element);
  }

  show(rows, branches) {
    const top = Math.floor(this.element.scrollTop / ROW_HEIGHT);
    const anchor = this.element.scrollTop > 0 && this.#laid[top]?.row.id;
    const main = branches[0][1];
    this.#laid = layOut(branchByBranch(rows, main), main);
    this.#indices = new Map(this.#laid.map(({ row }, index) => [row.id, index]));
    this.#tips = new Map();
    for (const [name, id] of branches) this.#tips.set(id, [...(this.#tips.get(id) ?? []), name]);
    const widest = this.#laid.reduce((most, { lane, leave }) => Math.max(most, lane, ...leave), 0);
    this.#width = 2 * MARGIN + widest * LANE_WIDTH;
    this.sheet.style.height = `${rows.length * ROW_HEIGHT}px`;
    // New steps arrive at the top, and must not move what is being read further down.
    if (this.has(anchor)) this.element.scrollTop += (this.#indices.get(anchor) - top) * ROW_HEIGHT;
    this.#drawn.clear();
    fill(this.sheet);
    this.#draw();
  }

  has(id) {
    return this.#indices.has(id);
  }

  /** The step so many rows from the selected one. */
  neighbour(offset) {
    const index = (this.#indices.get(this.#selected) ?? 0) + offset;
    return this.#laid[Math.max(0, Math.min(index, this.#laid.length - 1))]?.row.id;
  }

  select(id, { scroll }) {
    this.#selected = id;
    if (scroll && this.has(id)) {
      const [top, { scrollTop, clientHeight }] = [this.#indices.get(id) * ROW_HEIGHT, this.element];
      const isFar = top < scrollTop - 2 * ROW_HEIGHT || top > scrollTop + clientHeight + ROW_HEIGHT;
      const nearest = Math.min(Math.max(scrollTop, top + 2 * ROW_HEIGHT - clientHeight), top - ROW_HEIGHT);
      this.element.scrollTop = isFar ? top - clientHeight / 2 : nearest;
    }
    this.#draw();
  }

  #draw() {
    const { scrollTop, clientHeight } = this.element;
    const first = Math.max(Math.floor(scrollTop / ROW_HEIGHT) - SPARE_ROWS, 0);
    const end = Math.min(Math.ceil((scrollTop + clientHeight) / ROW_HEIGHT) + SPARE_ROWS, this.#laid.length);
    for (const [index, element] of this.#drawn) {
      if (index < first || index >= end) this.#drawn.delete(index) && element.remove();
    }
    for (let index = end - 1; index >= first; index--) {
      if (!this.#drawn.has(index)) {
        this.#drawn.set(index, this.sheet.insertBefore(this.#row(index), this.#drawn.get(index + 1) ?? null));
      }
      const [{ id }, element] = [this.#laid[index].row, this.#drawn.get(index)];
      element.setAttribute("aria-current", String(id === this.#selected));
      element.href = this.linkTo(id);
    }
    if (end && end === this.#laid.length) this.onEnd();
  }

  #row(index) {
    const { row } = this.#laid[index];
    const tips = (this.#tips.get(row.id) ?? []).slice(0, 2).map((name) => badge(name, "branch"));
    const element = h(
      "a.row",
      { "data-kind": row.kind },
      lanePicture(this.#laid[index], this.#width),
      h(
        ".about",
        h(".first", stepTitle(row), tips, row.stale > 0 && badge(count(row.stale, "stale read"), "waiting")),
        h(".second", h("span.note", row.note), h("span.revision", revision(row))),
      ),
    );
    element.style.top = `${index * ROW_HEIGHT}px`;
    return element;
  }
}

function lanePicture({ row, lane, pass, arrive, leave }, width) {
  const x = (each) => MARGIN + each * LANE_WIDTH;
  const line = (each, d) => svg("path", { d, class: `edge lane-${each} ${each === LAST_LANE ? "shared" : ""}` });
  const bend = (each, y) => {
    const turn = Math.min(Math.abs(x(each) - x(lane)), 12);
    const [across, along] = [Math.sign(lane - each) * turn, Math.sign(y - MIDDLE) * turn];
    const corner = `Q${x(each)} ${MIDDLE} ${x(each) + across} ${MIDDLE}`;
    return line(each, `M${x(each)} ${y}V${MIDDLE + along}${corner}H${x(lane)}`);
  };
  const outermostFirst = (lanes) => [...lanes].sort((one, other) => other - one);
  const look = { class: `mark lane-${lane}`, transform: `translate(${x(lane)} ${MIDDLE})` };
  const shape = Object.hasOwn(SHAPES, row.kind) && SHAPES[row.kind];
  return svg(
    "svg",
    { width, height: ROW_HEIGHT, "aria-hidden": "true" },
    pass.map((each) => line(each, `M${x(each)} 0V${ROW_HEIGHT}`)),
    outermostFirst(arrive).map((each) => bend(each, 0)),
    outermostFirst(leave).map((each) => bend(each, ROW_HEIGHT)),
    shape ? svg("path", { ...look, d: shape }) : svg("circle", { ...look, r: 4.5 }),
  );
}
