// A run's steps as a graph. Only the rows in sight are in the document, so its length costs nothing.
import { h, redraw, svg } from "./dom.js";
import { LAST_LANE, branchByBranch, layOut } from "./lanes.js";
import { badge, count, revision, stepTitle } from "./words.js";

const [ROW_HEIGHT, LANE_WIDTH, MARGIN] = [46, 15, 18];
const SPARE_ROWS = 8;
const MIDDLE = ROW_HEIGHT / 2;
const SHAPES = {
  merge: "M0 -6.5L6.5 0L0 6.5L-6.5 0Z",
  adopt: "M0 -6.5L6.5 0L0 6.5L-6.5 0Z",
  failure: "M-4.5 -4.5L4.5 4.5M4.5 -4.5L-4.5 4.5",
  cancel: "M-5 -2.5H5V2.5H-5Z",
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

  /** With `keepsPlace`, the rows in sight stay where they are as new ones arrive above them. */
  show(rows, branches, { keepsPlace }) {
    const top = Math.floor(this.element.scrollTop / ROW_HEIGHT);
    const anchor = (keepsPlace || this.element.scrollTop > 0) && this.#laid[top]?.row.id;
    const main = branches[0][1];
    this.#laid = layOut(branchByBranch(rows, main), main);
    this.#indices = new Map(this.#laid.map(({ row }, index) => [row.id, index]));
    this.#tips = new Map();
    for (const [name, id] of branches) this.#tips.set(id, [...(this.#tips.get(id) ?? []), name]);
    const widest = this.#laid.reduce((most, { lane, leave }) => Math.max(most, lane, ...leave), 0);
    this.#width = 2 * MARGIN + widest * LANE_WIDTH;
    this.sheet.style.height = `${rows.length * ROW_HEIGHT}px`;
    if (this.has(anchor)) this.element.scrollTop += (this.#indices.get(anchor) - top) * ROW_HEIGHT;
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
    const inSight = new Set(this.#laid.slice(first, end).map(({ row }) => row.id));
    for (const [id, element] of this.#drawn) {
      if (!inSight.has(id)) this.#drawn.delete(id) && element.remove();
    }
    // A step keeps its element, so that it keeps the focus and takes a click whatever arrives meanwhile.
    for (let [index, next] = [end - 1, null]; index >= first; index--) {
      const { id, kind, failed } = this.#laid[index].row;
      if (!this.#drawn.has(id)) this.#drawn.set(id, h(`a.row.${failed ? "failed" : ""}`, { "data-kind": kind }));
      const element = this.#drawn.get(id);
      if (!element.parentNode || element.nextSibling !== next) this.sheet.insertBefore(element, next);
      this.#drawRow(element, index);
      next = element;
    }
    if (end && end === this.#laid.length) this.onEnd();
  }

  #drawRow(element, index) {
    const { row, ...lanes } = this.#laid[index];
    const tips = (this.#tips.get(row.id) ?? []).slice(0, 2);
    const flags = [row.stale && count(row.stale, "stale read"), row.edited && "edited"].filter(Boolean);
    redraw(element, [lanes, tips, this.#width], () => [
      lanePicture(this.#laid[index], this.#width),
      h(
        ".about",
        h(".first", stepTitle(row), tips.map((tip) => badge(tip, "branch")), flags.map((flag) => badge(flag, "waiting"))),
        h(".second", h("span.note", row.note), h("span.revision", revision(row))),
      ),
    ]);
    element.style.top = `${index * ROW_HEIGHT}px`;
    element.ariaCurrent = String(row.id === this.#selected);
    element.href = this.linkTo(row.id);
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
