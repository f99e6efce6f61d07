// The heading shows two lines of the task, which is less than this.
const HEADING_CHARACTERS = 600;
// An arrow key moves the divider by this many pixels.
const DIVIDER_STEP = 24;

/** One item: its heading, and the tree beside the turns. */
class RunView {
  detail = null;
  tree = new Tree((scroll) => this.#showChoice(scroll));
  #search = new Search([]);
  #drawn = "";
  #signalTurn = -1;
  /** The labels that are only read here, by the number of their turn. Those on no turn are under null. */
  #labels = new Map();

  /** `extras` is as in `Turns`, and `onDraw()` follows each drawing of the turns. */
  constructor({ extras, onDraw }) {
    this.onDraw = onDraw;
    this.turns = new Turns({
      onRunClick: (node) => this.tree.toggle(node, false),
      extras: (turn, index) => [...this.#drawLabelsOn(index + 1), ...extras(turn, index)],
    });
    $("#clear").onclick = () => this.tree.choose(null);
    $("#raw").onclick = () => this.toggleRaw();
    for (const event of ["scrollend", "click"]) this.turns.box.addEventListener(event, () => this.keepPlace());
    makeDraggable($("#divider"));
  }

  get id() {
    return this.detail?.summary.id ?? null;
  }

  /** Show an item, or nothing. Returns true if the reader was put back where they were, as after a revision. */
  show(detail, words) {
    const isRevision = detail?.summary.id === this.id;
    const drawn = JSON.stringify(detail);
    if (isRevision && drawn === this.#drawn) return true;
    const revision = isRevision ? new Revision(this.detail, detail) : null;
    const kept = address.place?.run === detail?.summary.id ? address.place : null;
    const place = revision ? this.turns.placeIn(revision) : kept;
    const signalTurn = revision?.turn(this.detail.turns[this.#signalTurn]?.id);
    this.detail = detail;
    this.#drawn = drawn;
    $("#run").hidden = !detail;
    if (!detail) return false;
    this.#signalTurn = detail.turns.indexOf(signalTurn);
    this.#search = new Search(words);
    this.#labels = Map.groupBy(detail.given_labels ?? [], ({ turn }) => turn);
    this.tree.show(detail.nodes, revision);
    if (revision) this.#redraw(place, revision);
    else this.#draw(place);
    return Boolean(place);
  }

  /** While the overview covers the run, the run keeps its layout, and so its scroll positions. */
  setCovered(isCovered) {
    $("#run").inert = isCovered;
  }

  mark(words) {
    if (words.join(" ") === this.#search.words.join(" ")) return;
    this.#search = new Search(words);
    if (!this.detail) return;
    const { turns, signals } = this.detail;
    this.#redraw(turns.some((turn) => hasMatch(turn, signals, this.#search)) ? null : this.turns.place);
  }

  keepPlace() {
    if (this.id === address.params.get("run")) address.keepPlace({ run: this.id, ...this.turns.place });
  }

  toggleRaw() {
    preferences.set("raw", (this.turns.raw = !this.turns.raw));
    if (this.detail) this.#redraw(this.turns.place);
  }

  /** Go to what the address points at within the run: a turn by its number, or a run by its span id. */
  goTo(params) {
    const node = params.has("span") && this.detail.nodes.find(({ span_id }) => span_id === params.get("span"));
    if (node) this.tree.choose(node);
    if (params.has("turn")) this.turns.goTo(params.get("turn") - 1);
  }

  goToNextSignal() {
    const marked = this.detail?.turns.flatMap((turn, index) => (turn.signals ? [index] : [])) ?? [];
    if (marked.length) this.turns.goTo((this.#signalTurn = marked.find((at) => at > this.#signalTurn) ?? marked[0]));
  }

  /** Draw the same run again, with the focus and the open definitions of tools as they were. */
  #redraw(place, revision) {
    const offered = () => [...document.querySelectorAll("#node-facts details")];
    const nameOf = (details) => details.firstChild.textContent;
    const opened = new Set(offered().flatMap((details) => (details.open ? nameOf(details) : [])));
    const turnIdOf = (id) => (revision ? revision.turn(id)?.id : id);
    keepingFocus(() => this.#draw(place), this.turns.box, turnIdOf);
    for (const details of offered()) details.open = opened.has(nameOf(details));
    this.keepPlace();
  }

  #draw(place) {
    this.#showHeading(this.detail);
    this.turns.show(this.detail, this.#search, place);
    for (const turn of this.#labels.keys()) if (turn) this.turns.reveal(turn - 1);
    this.#showChoice(false);
    this.onDraw();
  }

  #showHeading({ summary, task, facts, warnings, reason, rank, signals, scores, links }) {
    fill($("#task"), task.slice(0, HEADING_CHARACTERS).toWellFormed() || "No task recorded");
    const figure = (value, unit) => value && el("span", "", el("b", "", value), unit);
    const named = (name) => facts[name] && el("span", "clip", `${name.toLowerCase()} `, el("b", "", facts[name]));
    fill(
      $("#totals"),
      el("span", "outcome", dot(summary.outcome), OUTCOMES[summary.outcome]),
      !summary.complete && el("span", "flag", "incomplete"),
      figure(summary.time),
      figure(summary.tokens, " tokens"),
      figure(summary.cost),
      named("Version"),
      named("User"),
      summary.started_at && el("span", "", when(summary.started_at)),
    );
    showFacts($("#about dl"), facts);
    const lines = warnings.map(({ run_id, message }) => (run_id ? `${run_id}: ${message}` : message));
    showNotes($("#warnings"), plural(warnings.length, "warning"), lines);
    const row = (id, name, parts) =>
      parts.length ? [el("dt", "", name), withAttributes(el("dd", "", ...parts), { id })] : [];
    fill(
      $("#notes"),
      row(
        "reason",
        "Selected",
        reason ? [el("span", "note", rank && el("span", "flag quiet", rank), el("bdi", "", reason))] : [],
      ),
      row(
        "signals",
        "Signals",
        signals.map((signal) => this.#drawSignal(signal, reason)),
      ),
      row("given-labels", "Labels", this.#drawLabels()),
      row(
        "scores",
        "Scores",
        scores.map((score) => this.#drawScore(score)),
      ),
      row(
        "links",
        "Links",
        links.map((link) => this.#drawLink(link)),
      ),
    );
  }

  /** The labels on the whole run, and a button for each turn that has some. */
  #drawLabels() {
    const about = ({ question, turn_id }) => spaced(question) + (turn_id ? " on a turn that is gone" : "");
    const turns = sorted([...this.#labels.keys()].filter(Boolean));
    const buttons = turns.map((turn) => button("plain", () => this.turns.goTo(turn - 1), `turn ${turn}`));
    return [
      ...(this.#labels.get(null) ?? []).map((label) => drawLabel(label, about(label))),
      ...(turns.length ? [el("span", "note on-turns", "There are labels on", ...buttons)] : []),
    ];
  }

  #drawLabelsOn(turn) {
    const drawn = this.#labels.get(turn)?.map((label) => drawLabel(label, spaced(label.question)));
    return drawn ? [el("div", "turn-labels", ...drawn)] : [];
  }

  /** A message that the reason already quotes is not written twice. */
  #drawSignal({ name, message, turns }, reason) {
    const go = () => this.turns.goTo((this.#signalTurn = turns[0]));
    const label = drawSignalName(name, this.#search);
    const flag = turns.length ? button("flag signal", go, ...label) : el("span", "flag signal", ...label);
    return el("span", "note", withTitle(flag, message), !reason?.includes(message) && el("bdi", "", message));
  }

  #drawScore({ name, value, comment, source, run_id }) {
    return el(
      "span",
      "note",
      el("span", "flag score", el("bdi", "", name), " ", el("b", "", value)),
      run_id !== this.detail.nodes[0]?.id && this.#nodeButton("on ", run_id),
      comment && el("q", "", el("bdi", "", comment)),
      source && el("bdi", "", `(${source})`),
    );
  }

  #drawLink({ trace_id, span_id, run_id, item, task, incoming }) {
    const other = item
      ? linkTo({ ...toRun(item), span: span_id }, "clip", task || item)
      : el("span", "", `trace ${trace_id}, which is not among these runs`);
    return el("span", "note", this.#nodeButton("", run_id), incoming ? "is linked from" : "links to", other);
  }

  #nodeButton(before, runId) {
    const node = this.detail.nodes.find(({ id }) => id === runId);
    return node && button("plain clip", () => this.tree.choose(node), before, node.name);
  }

  #showChoice(scroll) {
    const chosen = this.tree.chosen;
    $("#clear").hidden = !chosen;
    this.#showNode(chosen ?? this.tree.nodes[0]);
    this.turns.highlight(chosen, scroll);
  }

  #showNode(node) {
    if (!node) return fill($("#node-facts"));
    const { Error: error, ...facts } = node.facts;
    const list = el("dl");
    showFacts(list, facts);
    const definitions = (node.definitions ?? []).map((at) => this.detail.definitions[at]);
    const offered = (definition) => el("details", "", el("summary", "", definition.name), drawDefinition(definition));
    const section = (heading, ...parts) => el("section", "", el("h3", "", heading), ...parts);
    fill(
      $("#node-facts"),
      el("h2", "", node.name),
      error && el("div", "code error", error),
      list,
      node.parameters && section("Parameters", drawJson(node.parameters)),
      definitions.length &&
        (node.kind === "tool"
          ? section("Definition", drawDefinition(definitions[0]))
          : section("Tools offered", ...definitions.map(offered))),
    );
  }
}

/** Let the divider set the tree's width. Until it is moved, and after a double click, the longest name sets it. */
function makeDraggable(divider) {
  const setWidth = (width) => {
    preferences.set("tree-width", width);
    $("#run").style.setProperty("--tree-width", width ? `${width}px` : "");
  };
  const pane = () => $("#tree-pane").getBoundingClientRect();
  divider.onpointerdown = (event) => {
    event.preventDefault();
    divider.setPointerCapture(event.pointerId);
  };
  divider.onpointermove = ({ pointerId, clientX }) =>
    divider.hasPointerCapture(pointerId) && setWidth(Math.max(1, clientX - pane().left));
  divider.ondblclick = () => setWidth(null);
  divider.onkeydown = ({ key }) => {
    const by = { ArrowLeft: -DIVIDER_STEP, ArrowRight: DIVIDER_STEP }[key];
    if (by) setWidth(pane().width + by);
  };
  setWidth(preferences.get("tree-width"));
}
