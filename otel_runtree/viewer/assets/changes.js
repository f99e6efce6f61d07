/** Tells the annotator how the run stands to what they have read, and marks the turns that they have not. */
class ChangeNotice {
  /** The indexes of the turns that are new or changed. */
  #unread = [];
  #visited = -1;

  constructor({ goToTurn, revealTurn }) {
    Object.assign(this, { goToTurn, revealTurn });
    $("#next-change").onclick = () => this.goToNext();
  }

  /** The turns of the labels' revision must have been drawn. */
  show(labels, draft) {
    const ids = new Set([...(labels.finished ? [] : labels.unread), ...draft.unread]);
    const unread = labels.seen.flatMap(([id], index) => (ids.has(id) ? [index] : []));
    if (String(unread) !== String(this.#unread)) this.#visited = -1;
    this.#unread = unread;
    this.#markTurns();
    const text = this.#describe(labels, draft);
    // A screen reader would read the notice out again each time that it is set.
    if ($("#label-notice span").textContent !== text) $("#label-notice span").textContent = text;
    $("#label-notice").classList.toggle("shown", Boolean(text));
    $("#next-change").hidden = !unread.length;
  }

  goToNext() {
    const unread = this.#unread;
    if (unread.length) this.goToTurn((this.#visited = unread.find((at) => at > this.#visited) ?? unread[0]));
  }

  #describe(labels, { hasChanged, lost, lostWithMode, hasMovedText }) {
    const { finished, finished_on, has_changed, mine_elsewhere, is_closed } = labels;
    const turns = this.#unread.length;
    const how = turns
      ? `${plural(turns, "turn")} ${turns === 1 ? "is" : "are"} new or changed.`
      : "Turns were removed or moved.";
    const other = (finished_on ?? mine_elsewhere[0]?.given_on_kind) === "session" ? "session" : "traces";
    const sentences = [];
    if (has_changed && !finished) sentences.push("This run has changed since you labelled it.", how);
    else if (hasChanged) sentences.push("This run has changed since you opened it.", how);
    else if (finished_on) sentences.push(`This run counts as labelled through your labels on its ${other}.`);
    else if (mine_elsewhere.length && !finished)
      sentences.push(`Your labels on its ${other} do not cover this run as it is now.`);
    if (is_closed) sentences.push("This run has gone to enough other people, so it is not in your queue.");
    if (lost) sentences.push(`Dropped ${plural(lost, "unsaved answer")} whose turn or question is gone.`);
    if (hasMovedText) sentences.push("What you wrote on a turn that is gone is now in the note on the run.");
    if (lostWithMode)
      sentences.push(`Dropped ${plural(lostWithMode, "unsaved answer")} whose mode was merged or deleted. Answer the modes again.`);
    return sentences.join(" ");
  }

  #markTurns() {
    const unread = new Set(this.#unread);
    document.querySelectorAll("#turns .turn").forEach((card, index) => {
      if (card.classList.contains("unread") === unread.has(index)) return;
      if (!card.classList.toggle("unread")) return card.querySelector(".flag.unread").remove();
      card.querySelector(".step").after(el("span", "flag unread", "new or changed"));
      this.revealTurn(index);
    });
  }
}
