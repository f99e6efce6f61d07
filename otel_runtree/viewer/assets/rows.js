// This many rows exist above and below those in view, so that a short scroll shows no gap.
const SPARE_ROWS = 10;

/** A scrolling box of rows of one height, of which only those in view exist. It keeps a cursor for the keyboard. */
class Rows {
  values = [];
  cursor = -1;

  /** `draw(value, index)` makes a row. `onClick(value, target)` follows a click and `onStep()` an arrow key. */
  constructor(box, { height, draw, onClick, onStep = () => {} }) {
    Object.assign(this, { box, height, draw, onStep, sheet: el("div", "sheet"), drawn: new Map() });
    box.append(withAttributes(this.sheet, { role: "presentation" }));
    box.style.setProperty("--row", `${height}px`);
    box.addEventListener("scroll", () => this.#fill());
    new ResizeObserver(() => this.#fill()).observe(box);
    box.addEventListener("click", ({ target }) => {
      const row = target.closest("[data-index]");
      if (!row) return;
      this.moveTo(Number(row.dataset.index));
      onClick(this.current, target);
    });
    box.addEventListener("keydown", (event) => {
      const page = Math.floor(box.clientHeight / height);
      const by = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, End: Infinity, Home: -Infinity }[
        event.key
      ];
      if (!by) return;
      event.preventDefault();
      this.step(by);
    });
  }

  get current() {
    return this.values[this.cursor];
  }

  show(values, cursor) {
    Object.assign(this, { values, cursor });
    this.sheet.style.height = `${values.length * this.height}px`;
    this.redraw();
  }

  redraw() {
    this.sheet.replaceChildren();
    this.drawn.clear();
    this.#fill();
  }

  step(by) {
    if (!this.values.length) return;
    this.moveTo(Math.max(0, Math.min(this.cursor + by, this.values.length - 1)));
    this.onStep();
  }

  moveTo(index) {
    const { box, height } = this;
    this.cursor = index;
    this.scrollTo(Math.min(index * height, Math.max(box.scrollTop, (index + 1) * height - box.clientHeight)));
  }

  scrollTo(top) {
    this.box.scrollTop = top;
    this.#fill();
  }

  #fill() {
    const { box, height, drawn } = this;
    const first = Math.max(0, Math.floor(box.scrollTop / height) - SPARE_ROWS);
    const end = Math.min(this.values.length, Math.ceil((box.scrollTop + box.clientHeight) / height) + SPARE_ROWS);
    for (const [index, row] of drawn) {
      if (index >= first && index < end) continue;
      row.remove();
      drawn.delete(index);
    }
    // From the bottom up, so that the document keeps the order of the screen.
    for (let index = end - 1; index >= first; index--) {
      if (!drawn.has(index)) {
        const row = this.draw(this.values[index], index);
        withAttributes(row, { id: `${box.id}-${index}`, "data-index": index });
        row.style.top = `${index * height}px`;
        this.sheet.insertBefore(row, drawn.get(index + 1) ?? null);
        drawn.set(index, row);
      }
      drawn.get(index).classList.toggle("cursor", index === this.cursor);
    }
    box.setAttribute("aria-activedescendant", drawn.get(this.cursor)?.id ?? "");
  }
}
