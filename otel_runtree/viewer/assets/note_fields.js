// The fields for notes. Any turn can take one, so a field is there only while it has a text or is being written.

const turnCards = () => [...document.querySelectorAll("#turns .turn")];
const takesNote = (card) => !card.classList.contains("replayed");

/** The index of the marked turn if that can be seen, or else of the first that starts on the screen. */
function turnInView(markedIndex) {
  const [cards, box] = [turnCards(), $("#turns").getBoundingClientRect()];
  const isInView = (card) => {
    const { top, bottom, height } = card.getBoundingClientRect();
    return height > 0 && bottom > box.top && top < box.bottom;
  };
  const inView = cards.filter((card) => takesNote(card) && !card.hidden && isInView(card));
  const marked = [cards[markedIndex], $("#turns .target")].find((card) => inView.includes(card));
  const card = marked ?? inView.find((card) => card.getBoundingClientRect().top >= box.top) ?? inView[0];
  return card && cards.indexOf(card);
}

class NoteFields {
  #fields = new Set();

  /**
   * `controls` has every question's control by its key, and `keyOf(turnId)` gives the key of a note. `isWanted(key)`
   * says whether it needs a field, `addControl(turn)` makes one, and `onWrite(index)` follows a click on a turn's button.
   */
  constructor(controls, { keyOf, isWanted, addControl, onWrite }) {
    Object.assign(this, { controls, keyOf, isWanted, addControl, onWrite });
  }

  has(control) {
    return this.#fields.has(control);
  }

  /** What goes under a turn as it is drawn. A field must be there at once to keep the focus through a revision. */
  forTurn(id, index) {
    const write = Object.assign(
      button("write-note", () => this.onWrite(index), "+ Note"),
      { tabIndex: -1 },
    );
    return this.isWanted(this.keyOf(id)) ? [write, this.#add({ id, index })] : [write];
  }

  /** Add the fields that are wanted, and remove the others. `seen` has the turns that are drawn. */
  place(seen) {
    for (const control of this.#fields) {
      if (control.element.isConnected && this.isWanted(control.key)) continue;
      control.element.remove();
      this.#fields.delete(control);
      if (this.controls.get(control.key) === control) this.controls.delete(control.key);
    }
    const isMissing = (key) => this.isWanted(key) && !this.controls.has(key);
    if (isMissing(this.keyOf(null))) fill($("#run-note"), this.#add(null));
    seen.forEach(([id], index) => {
      const card = isMissing(this.keyOf(id)) && turnCards()[index];
      if (card) card.querySelector(".card").append(this.#add({ id, index }));
    });
  }

  /** The index of the nearest turn after or before this one that can take a note and has none, or undefined. */
  nextFreeTurn(seen, from, by) {
    const isFree = (card, index) => takesNote(card) && !this.isWanted(this.keyOf(seen[index][0]));
    const free = turnCards().flatMap((card, index) => (isFree(card, index) ? [index] : []));
    return by > 0 ? free.find((index) => index > from) : free.findLast((index) => index < from);
  }

  #add(turn) {
    const control = this.addControl(turn);
    this.#fields.add(control);
    control.element.classList.add("own-note");
    return control.element;
  }
}
