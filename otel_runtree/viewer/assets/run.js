/** One item: its heading, and the tree beside the turns. */
class RunView {
  detail = null;
  tree = new Tree((scroll) => this.#showChoice(scroll));
  turns = new Turns((node) => this.tree.choose(node === this.tree.chosen ? null : node, false));

  constructor() {
    $("#clear").onclick = () => this.tree.choose(null);
  }

  show(detail, words) {
    const isRevision = detail && detail.summary.id === this.detail?.summary.id;
    this.detail = detail;
    $("#run").hidden = !detail;
    $("#nothing").hidden = Boolean(detail);
    if (!detail) return;
    this.#showHeading(detail);
    const scrolled = this.turns.box.scrollTop;
    this.tree.show(detail.nodes, isRevision);
    this.mark(words);
    if (isRevision) this.turns.box.scrollTop = scrolled;
  }

  mark(words) {
    if (!this.detail) return;
    this.turns.show(this.detail.turns, this.detail.nodes, words);
    this.#showChoice(false);
    this.turns.scrollToMark();
  }

  #showHeading({ summary, task, facts, warnings }) {
    $("#task").textContent = task.slice(0, 600) || "No task recorded";
    const figure = (value, unit) => value && el("span", "", el("b", "", value), unit);
    const totals = [
      el("span", "outcome", dot(summary.outcome), OUTCOMES[summary.outcome]),
      !summary.complete && el("span", "flag", "incomplete"),
      figure(summary.time),
      figure(summary.tokens, " tokens"),
      figure(summary.cost),
      summary.started_at && el("span", "", when(summary.started_at)),
    ];
    $("#totals").replaceChildren(...totals.filter(Boolean));
    showFacts($("#about dl"), facts);
    const lines = warnings.map(({ run_id, message }) => (run_id ? `${run_id}: ${message}` : message));
    showNotes($("#warnings"), plural(warnings.length, "warning"), lines);
  }

  #showChoice(scroll) {
    const node = this.tree.chosen;
    const { name, facts } = node ?? this.tree.nodes[0] ?? {};
    $("#clear").hidden = !node;
    showFacts($("#node-facts"), { Name: name, ...facts });
    this.turns.highlight(node, scroll);
  }
}
