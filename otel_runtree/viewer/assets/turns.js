// The browser lays out only the groups that are in view, yet its own find still sees every turn.
const TURNS_IN_A_GROUP = 40;
// A long turn opens with its first 16 lines or so, so that one tool result does not fill the screen.
const SHOWN_AT_FIRST = /^(?:[^\n]*\n?){0,16}/;
const MOST_CHARACTERS_AT_FIRST = 1600;
// A search for one letter would otherwise make thousands of elements.
const MOST_MARKS_IN_A_TURN = 100;

/** The conversation. */
class Turns {
  #turns = [];
  #cards = [];

  constructor(onRunClick) {
    this.box = $("#turns");
    this.onRunClick = onRunClick;
  }

  /** `nodes` must be linked. `words` are marked wherever they occur. */
  show(turns, nodes, words) {
    const pattern =
      words.length &&
      new RegExp(`(${words.map((word) => word.replace(/[^\w\u0080-\uffff]/g, "\\$&")).join("|")})`, "i");
    const nesting = [];
    for (const node of nodes) nesting.push(node.parent ? nesting[node.parent.index] + (node.kind === "agent") : 0);
    this.#turns = turns;
    this.#cards = turns.map((turn, index) => {
      const card = this.#draw(turn, index, nodes[turn.node], pattern);
      // A delegation belongs to the sub-agent's run, but its caller said it.
      const level = (nesting[turn.node] ?? 0) - Boolean(turn.addressee);
      if (level > 0) card.dataset.level = Math.min(level, 3);
      return card;
    });
    const groups = [];
    for (let start = 0; start < turns.length; start += TURNS_IN_A_GROUP) {
      groups.push(el("div", "group", ...this.#cards.slice(start, start + TURNS_IN_A_GROUP)));
    }
    this.box.replaceChildren(...groups);
  }

  /** Dim the turns that are not from `node` or beneath it. With no node, no turn is dimmed. */
  highlight(node, scroll) {
    const belongs = (turn) => !node || (turn.node >= node.index && turn.node <= node.last);
    const highlighted = this.#cards.filter((card, at) => !card.classList.toggle("dim", !belongs(this.#turns[at])));
    const all = plural(this.#cards.length, "turn");
    $("#lit").textContent = node ? `${node.name}: ${highlighted.length.toLocaleString("en")} of ${all}` : all;
    if (node && scroll) highlighted[0]?.scrollIntoView({ block: "start" });
  }

  scrollToMark() {
    this.box.scrollTop = 0;
    this.box.querySelector("mark")?.scrollIntoView({ block: "center" });
  }

  #draw(turn, index, node, pattern) {
    const run =
      node && withAttributes(el("button", "from clip", node.name), { tabindex: -1, title: "Show in the tree" });
    if (run) run.onclick = () => this.onRunClick(node);
    const heading = el(
      "div",
      "heading",
      el("span", "step", turn.addressee ? "delegation" : turn.step),
      turn.who.toLowerCase() !== turn.step &&
        el("span", "who clip", turn.who, turn.addressee && ` → ${turn.addressee}`),
      turn.context && el("span", "flag", "earlier"),
      run,
    );
    const card = el(
      "div",
      "turn",
      el("span", "number", `${index + 1}`),
      el("div", "card", heading, ...this.#text(turn.text, pattern)),
    );
    card.dataset.step = turn.step;
    return card;
  }

  #text(text, pattern) {
    const body = withAttributes(el("div", "text"), { dir: "auto" });
    const fill = (shown) => body.replaceChildren(...(pattern ? marked(shown, pattern) : [shown]));
    const opening = text.length < 200 ? text : text.slice(0, MOST_CHARACTERS_AT_FIRST).match(SHOWN_AT_FIRST)[0];
    const rest = text.slice(opening.length);
    const isWhole = rest.length < 100 || (pattern && pattern.test(rest));
    fill(isWhole ? text : `${opening.toWellFormed().trimEnd()} …`);
    if (isWhole) return [body];
    const more = el("button", "more", `Show all ${plural(text.length, "character")}`);
    more.onclick = () => {
      fill(text);
      more.remove();
      this.box.focus({ preventScroll: true });
    };
    return [body, more];
  }
}

function marked(text, pattern) {
  const pieces = text.split(pattern, 2 * MOST_MARKS_IN_A_TURN);
  const rest = text.slice(pieces.join("").length);
  return [...pieces.map((piece, index) => (index % 2 ? el("mark", "", piece) : piece)), rest];
}
