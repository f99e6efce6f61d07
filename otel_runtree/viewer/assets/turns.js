// The browser lays out only the groups that are in view, yet its own find still sees every turn.
const TURNS_IN_A_GROUP = 40;
// A turn of more lines starts folded, so that one tool result does not fill the screen. `run.css` sets its height.
const MAX_UNFOLDED_LINES = 22;
const CHARACTERS_IN_A_LINE = 90;
// This is enough text to fill a folded turn in the widest pane.
const CHARACTERS_WHEN_FOLDED = 2400;
// A call that is no longer than this reads best as `tool(name="value")`.
const MAX_PLAIN_CALL_CHARACTERS = 120;
// `run.css` indents the turns of sub-agents by at most this many levels.
const MAX_TURN_INDENT = 3;

/** The conversation. The reader's place is kept by turn id, because a revision can add turns anywhere. */
class Turns {
  raw = preferences.get("raw") ?? false;
  #turns = [];
  #cards = [];
  /** By turn id, whether the reader unfolded it or folded it. */
  #unfolded = new Map();
  #withDefinition = new Set();

  /** `extras(turn, index)` gives the elements that go under a turn's text. */
  constructor({ onRunClick, extras }) {
    Object.assign(this, { box: $("#turns"), onRunClick, extras });
  }

  /** What `show` needs to bring the reader back here. */
  get place() {
    const top = this.box.getBoundingClientRect().top;
    const reaches = (element) => element.getBoundingClientRect().bottom > top + 1;
    const card = this.box.scrollTop ? [...([...this.box.children].find(reaches)?.children ?? [])].find(reaches) : null;
    const index = this.#cards.indexOf(card);
    return {
      turn: this.#turns[index]?.id,
      index,
      offset: card ? card.getBoundingClientRect().top - top : 0,
      unfolded: [...this.#unfolded],
      withDefinition: [...this.#withDefinition],
    };
  }

  /** `detail.nodes` must be linked. The matches of `pattern` are marked. */
  show(detail, pattern, place) {
    const { turns, nodes } = detail;
    this.#unfolded = new Map(place?.unfolded);
    this.#withDefinition = new Set(place?.withDefinition);
    const nesting = [];
    for (const node of nodes) nesting.push(node.parent ? nesting[node.parent.index] + (node.kind === "agent") : 0);
    this.#turns = turns;
    this.#cards = turns.map((turn, index) => {
      const card = this.#draw(turn, index, detail, pattern);
      // A delegation belongs to the sub-agent's run, but its caller said it.
      const level = (nesting[turn.node] ?? 0) - Boolean(turn.addressee);
      if (level > 0) card.dataset.level = Math.min(level, MAX_TURN_INDENT);
      return card;
    });
    const groups = [];
    for (let start = 0; start < turns.length; start += TURNS_IN_A_GROUP) {
      groups.push(el("div", "group", ...this.#cards.slice(start, start + TURNS_IN_A_GROUP)));
    }
    this.box.replaceChildren(...groups);
    this.box.scrollTop = 0;
    $("#raw").setAttribute("aria-pressed", this.raw);
    if (!place) return this.#bringIntoView(this.box.querySelector("mark"), "center");
    const kept = turns.findIndex((turn) => turn.id === place.turn);
    const card = this.#cards[kept < 0 ? Math.min(place.index, turns.length - 1) : kept];
    this.#bringIntoView(card, "start");
    if (!card) return;
    const { top, height } = card.getBoundingClientRect();
    this.box.scrollTop += top - this.box.getBoundingClientRect().top - (-place.offset < height ? place.offset : 0);
  }

  /** Dim the turns that are not from `node` or beneath it. With no node, no turn is dimmed. */
  highlight(node, scroll) {
    const belongs = (turn) => !node || (turn.node >= node.index && turn.node <= node.last);
    const highlighted = this.#cards.filter((card, at) => !card.classList.toggle("dim", !belongs(this.#turns[at])));
    const all = plural(this.#cards.length, "turn");
    $("#lit").textContent = node ? `${node.name}: ${count(highlighted.length)} of ${all}` : all;
    if (node && scroll) this.#bringIntoView(highlighted[0], "start");
  }

  goTo(index, block = "start") {
    this.box.querySelector(".target")?.classList.remove("target");
    this.#cards[index]?.classList.add("target");
    this.#bringIntoView(this.#cards[index], block);
  }

  /** A group that is out of view has a guessed height, so those near the element are laid out before it is measured. */
  #bringIntoView(element, block) {
    const group = element?.closest(".group");
    for (const near of [group?.previousSibling, group, group?.nextSibling]) near?.classList.add("laid-out");
    element?.scrollIntoView({ block });
  }

  #draw(turn, index, { nodes, definitions, signals }, pattern) {
    const node = nodes[turn.node];
    const definition = el("div");
    const showDefinition = () =>
      fill(definition, this.#withDefinition.has(turn.id) && drawDefinition(definitions[turn.definition]));
    const toggleDefinition = () => {
      if (!this.#withDefinition.delete(turn.id)) this.#withDefinition.add(turn.id);
      showDefinition();
    };
    if (turn.definition != null) showDefinition();
    const tools = [
      turn.definition != null && withTitle(button("", toggleDefinition, "definition"), "Show the tool's definition"),
      node &&
        withTitle(
          button("from clip", () => this.onRunClick(node), node.name),
          "Show in the tree",
        ),
    ].filter(Boolean);
    const heading = el(
      "div",
      "heading",
      el("span", "step", turn.addressee ? "delegation" : turn.step),
      turn.who.toLowerCase() !== turn.step &&
        el("span", "who clip", turn.who, turn.addressee && ` → ${turn.addressee}`),
      turn.context && withTitle(el("span", "flag quiet", "replayed"), "Sent again as history from an earlier run"),
      ...(turn.signals ?? []).map((at) =>
        withTitle(el("span", "flag signal", spaced(signals[at].name)), signals[at].message),
      ),
      el("span", "tools", ...tools.map((tool) => withAttributes(tool, { tabindex: -1 }))),
    );
    const number = linkTo({ turn: index + 1, span: null }, "number", `${index + 1}`);
    withAttributes(number, { tabindex: -1, title: "A link to this turn" });
    const body = el("div", "card", heading, ...this.#text(turn, pattern), definition, ...this.extras(turn, index));
    const card = el("div", turn.context ? "turn replayed" : "turn", number, body);
    card.dataset.step = turn.step;
    return card;
  }

  #text(turn, pattern) {
    const tree = this.raw ? turn.text : formatted(turn);
    const text = plainText(tree);
    const body = el("div", "text");
    if (!isLong(text)) {
      fill(body, drawText(tree, { pattern }));
      return [body];
    }
    const toggle = button("more", () => {
      this.#unfolded.set(turn.id, !isUnfolded());
      show();
      if (!isUnfolded()) body.closest(".turn").scrollIntoView({ block: "nearest" });
    });
    const isUnfolded = () => this.#unfolded.get(turn.id) ?? Boolean(pattern?.test(text));
    const show = () => {
      fill(body, drawText(tree, { pattern, limit: isUnfolded() ? Infinity : CHARACTERS_WHEN_FOLDED }));
      body.classList.toggle("folded", !isUnfolded());
      toggle.textContent = isUnfolded() ? "Fold" : `Show all ${plural(turn.text.length, "character")}`;
      toggle.setAttribute("aria-expanded", isUnfolded());
    };
    show();
    return [body, toggle];
  }
}

function formatted(turn) {
  const isLongCall = turn.arguments && turn.text.length > MAX_PLAIN_CALL_CHARACTERS;
  const call = isLongCall && jsonTree(turn.arguments);
  if (call) return [call[0], `${turn.tool}(`].concat(call.slice(1), ")");
  return jsonTree(turn.text) ?? turn.markdown ?? turn.text;
}

function isLong(text) {
  if (text.length > CHARACTERS_WHEN_FOLDED) return true;
  const lines = text.split("\n").map((line) => Math.ceil(line.length / CHARACTERS_IN_A_LINE) || 1);
  return lines.reduce((sum, more) => sum + more) > MAX_UNFOLDED_LINES;
}
