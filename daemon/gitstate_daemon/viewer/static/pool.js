// Reading a report's values. pool.py describes the entries, and outlines.py the outlines that are cut from them.

const MEMBERS_BY_LEVEL = [50, 12];
export const TURN_LEVELS = [30, 1000, 12, 200, 12, 12, 12];
const [FIRST_CHARACTERS, MORE_CHARACTERS] = [1500, 30_000];

export class Pool {
  #lengths = new Map();
  #parsed = [];

  /** `sheets` are the elements that hold the entries, as many in each. One is parsed when it is first needed. */
  constructor(sheets) {
    this.sheets = sheets;
    this.sheetLength = this.#sheet(0).length;
  }

  #sheet(number) {
    return (this.#parsed[number] ??= JSON.parse(this.sheets[number]?.textContent ?? "[]"));
  }

  #entry(value) {
    return value === undefined ? value : this.#sheet(Math.floor(value / this.sheetLength))[value % this.sheetLength];
  }

  type(value) {
    const entry = this.#entry(value);
    return typeof entry === "string" ? "text" : entry?.[0];
  }

  /** A list's items. */
  items(list) {
    return this.#row(this.#entry(list)[1]);
  }

  /** The member or item that a key names, or undefined. */
  child(value, key) {
    if (this.type(value) === "object") return this.members(value).get(key);
    if (this.type(value) !== "list" || !/^(0|[1-9]\d*)$/.test(key)) return undefined;
    return this.#nth(this.#entry(value)[1], Number(key));
  }

  at(value, path) {
    return path.reduce((found, key) => this.child(found, key), value);
  }

  outline(value, start = 0, levels = MEMBERS_BY_LEVEL) {
    const type = this.type(value);
    if (type !== "object" && type !== "list") {
      let end = start + (start ? MORE_CHARACTERS : FIRST_CHARACTERS);
      const [text, size] = this.#text(value, end + 1);
      if (text.codePointAt(end - 1) > 0xffff) end += 1;
      return { type, value, size, text: text.slice(start, end), next: end < size ? end : null };
    }
    const members = type === "object" && this.members(value);
    const size = members ? members.size : this.#length(this.#entry(value)[1]);
    const end = Math.min(start + (levels[0] ?? 0), size);
    const keys = members ? this.#keys(value, members).slice(start, end) : [];
    for (let index = start; !members && index < end; index++) keys.push(String(index));
    const inner = (key) => (members ? members.get(key) : this.child(value, key));
    const member = (key) => [key, this.outline(inner(key), 0, levels.slice(1))];
    return { type, value, size, members: keys.map(member), next: end < size ? end : null };
  }

  /** The values and ropes that a list, an object or a rope is made of. */
  inner(value) {
    return this.#strands(value) ?? (["list", "object"].includes(this.type(value)) ? [this.#entry(value)[1]] : []);
  }

  text(value) {
    return value === undefined ? "" : this.#text(value)[0];
  }

  /** A scalar's spelling, read at least as far as `end`, and the length of all of it. */
  #text(value, end = Infinity) {
    const entry = this.#entry(value);
    const spelling = typeof entry === "string" ? entry : entry[1];
    if (typeof spelling === "string") return [spelling, spelling.length];
    let text = "";
    for (const unread = [spelling]; unread.length && text.length < end; ) {
      const next = this.#entry(unread.pop());
      if (typeof next === "string") text += next;
      else unread.push(...next.toReversed());
    }
    return [text, entry[2]];
  }

  members(object) {
    const [row, members] = [this.#row(this.#entry(object)[1]), new Map()];
    for (let index = 0; index < row.length; index += 2) members.set(this.#entry(row[index]), row[index + 1]);
    return members;
  }

  #keys(object, members) {
    const order = this.#entry(object)[2];
    return order === undefined ? [...members.keys()] : this.items(order).map((key) => this.#text(key)[0]);
  }

  #strands(value) {
    const entry = this.#entry(value);
    return typeof entry !== "string" && typeof entry[0] !== "string" ? entry : null;
  }

  #row(rope, row = []) {
    const strands = this.#strands(rope);
    if (strands) strands.forEach((strand) => this.#row(strand, row));
    else row.push(rope);
    return row;
  }

  #length(rope) {
    const strands = this.#strands(rope);
    if (!strands) return 1;
    if (!this.#lengths.has(rope)) this.#lengths.set(rope, strands.reduce((sum, one) => sum + this.#length(one), 0));
    return this.#lengths.get(rope);
  }

  #nth(rope, index) {
    const strands = this.#strands(rope);
    if (!strands) return index === 0 ? rope : undefined;
    for (const strand of strands) {
      if (index < this.#length(strand)) return this.#nth(strand, index);
      index -= this.#length(strand);
    }
    return undefined;
  }
}
