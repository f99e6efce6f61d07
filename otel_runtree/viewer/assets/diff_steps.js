// Two conversations beside each other. A row has a cell for each side, a cell has turns, and a turn's text comes in
// pieces, of which every second is what the other side does not say.

// A longer piece shows only this much at each end, so that the changes in a long result are close together.
const CHARACTERS_AT_AN_END = 300;
// The line of a fold has room for fewer of its steps' names than this.
const NAMES_IN_A_FOLD = 20;
const DIFFERENCES = {
  step: "what is done",
  message: "the user's message",
  arguments: "a call's arguments",
  result: "a result",
  error: "an error",
  answer: "an answer",
};

class Steps {
  #box = $("#steps");
  #folds = [];
  #differences = [];
  #target = -1;
  #showsEqual = false;

  /** `first` is the index of the row with the first difference. `instructions` is one more row, or null. */
  show({ rows, first, instructions }) {
    [this.#folds, this.#differences, this.#target] = [[], [], -1];
    const drawn = instructions ? [instructionsFold(instructions)] : [];
    // A reader needs the user's words to judge the rest, and the last step to see how both runs ended. With no
    // difference there is nothing to bring closer.
    const isFolded = (at) => first !== null && at < rows.length - 1 && !rows[at].differs && !isUsers(rows[at]);
    for (let start = 0, end = 1; start < rows.length; start = end++) {
      while (isFolded(start) && isFolded(end)) end++;
      drawn.push(isFolded(start) ? this.#fold(rows.slice(start, end)) : this.#row(rows[start], start === first));
    }
    this.#box.replaceChildren(el("div", "", !rows.length && el("p", "pair shared", "No steps were recorded.")));
    for (const element of drawn) this.#box.firstChild.append(element);
    this.#box.scrollTop = 0;
    // If the first difference is on the first screen anyway, the question stays in view too.
    const top = this.#differences[this.#target]?.getBoundingClientRect().top - this.#box.getBoundingClientRect().top;
    if (top > this.#box.clientHeight / 2) this.step(0);
  }

  /** Go to a later or an earlier difference. */
  step(by) {
    this.#mark(Math.max(0, Math.min(this.#target + by, this.#differences.length - 1)));
    this.#differences[this.#target]?.scrollIntoView({ block: "start" });
  }

  toggleEqual() {
    this.#showsEqual = !this.#showsEqual;
    $("#unfold").setAttribute("aria-pressed", this.#showsEqual);
    for (const fold of this.#folds) fold.setOpen(this.#showsEqual);
  }

  #mark(index) {
    this.#differences[this.#target]?.classList.remove("target");
    this.#differences[(this.#target = index)]?.classList.add("target");
  }

  #row(row, isFirst) {
    const element = drawRow(row);
    if (row.differs) this.#differences.push(element);
    if (isFirst) {
      element.prepend(el("div", "difference", `First difference: ${DIFFERENCES[row.differs]}`));
      this.#mark(this.#differences.length - 1);
    }
    return element;
  }

  #fold(rows) {
    const names = rows.slice(0, NAMES_IN_A_FOLD).map(({ cells }) => cells.find(Boolean).turns[0]);
    const preview = names.map((turn) => turn.tool ?? turn.step).join(", ");
    const fold = drawFold(plural(rows.length, "equal step"), preview, () => rows.map(drawRow));
    fold.setOpen(this.#showsEqual);
    this.#folds.push(fold);
    return fold;
  }
}

const isUsers = ({ cells }) => cells.find(Boolean).turns[0].step === "user";

function instructionsFold(row) {
  return drawFold("Instructions", row.differs ? "differ" : "", () => [drawRow(row)]);
}

/** A line that unfolds. Its content is drawn when it is first opened, since a run may have thousands of steps. */
function drawFold(name, preview, draw) {
  const content = el("div");
  const setOpen = (isOpen) => {
    if (isOpen && !content.firstChild) for (const row of draw()) content.append(row);
    content.hidden = !isOpen;
    line.setAttribute("aria-expanded", isOpen);
  };
  const parts = [el("span", "expander"), el("b", "", name), el("span", "clip", preview)];
  const line = button("fold", () => setOpen(content.hidden), ...parts);
  setOpen(false);
  return Object.assign(el("div", "", line, content), { setOpen });
}

/** A row with one cell is the same on both sides, or is from a case that only one side has. */
function drawRow({ cells, differs }) {
  return el("div", `pair${differs ? " differs" : ""}${cells.length === 1 ? " shared" : ""}`, ...cells.map(drawCell));
}

function drawCell(cell) {
  if (!cell) return el("div", "cell absent", "Not in this run");
  return el("div", "cell", drawOtherTurns(cell.before), ...cell.turns.map(drawTurn), drawOtherTurns(cell.after));
}

/** Thoughts and asides make no difference, so they start folded. */
function drawOtherTurns(turns) {
  if (!turns) return null;
  const details = el("details", "", el("summary", "", [...new Set(turns.map(({ name }) => name))].join(", ")));
  details.addEventListener("toggle", () => details.append(...turns.map(drawTurn)), { once: true });
  return details;
}

function drawTurn({ step, name, who, replayed, pieces }) {
  const heading = el(
    "div",
    "heading",
    el("span", "step", name),
    who && el("span", "who clip", who),
    replayed && el("span", "flag quiet", "replayed"),
  );
  const text = el("div", "text");
  pieces.forEach((piece, at) => piece && text.append(el(at % 2 ? "mark" : "span", "", ...shortened(piece))));
  return withAttributes(el("div", "", el("div", "card", heading, text)), { "data-step": step });
}

function shortened(text) {
  if (text.length <= 4 * CHARACTERS_AT_AN_END) return [text];
  // A cut between the halves of a surrogate pair would spoil its character.
  const cut = (at) => at + (text.codePointAt(at - 1) > 0xffff);
  const [start, end] = [cut(CHARACTERS_AT_AN_END), cut(text.length - CHARACTERS_AT_AN_END)];
  const label = `Show ${plural(end - start, "more character")}`;
  const omitted = button("omitted", () => fill(omitted.parentNode, text), label);
  return [text.slice(0, start), omitted, text.slice(end)];
}
