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
// The line of a folded aside has room for less than this much of its reply.
const ASIDE_PREVIEW_CHARACTERS = 200;
// A prompt may quote hundreds of turns one by one, and its heading links to the first few.
const MAX_QUOTE_LINKS = 6;

/** Consecutive turns of asides, and the line that they fold into. */
class AsideFold {
  /** `onToggle(isOpen)` follows each opening or closing by the reader. */
  constructor(turns, cards, nodes, onToggle) {
    Object.assign(this, { cards, ids: turns.map(({ id }) => id) });
    const replies = turns.filter((turn) => turn.step === "answer" || turn.step === "error");
    const names = new Set((replies.length ? replies : turns).map((turn) => asideName(nodes[turn.node])));
    const last = replies.at(-1) ?? turns.at(-1);
    this.toggle = button(
      "aside-toggle",
      () => onToggle(!this.isOpen),
      el("span", "expander"),
      el("span", "step", "Aside"),
      el("span", "names clip", [...names].filter(Boolean).join(", ")),
      el("span", "count", plural(turns.length, "turn")),
      turns.some((turn) => turn.step === "error") && el("span", "flag", "error"),
      el("span", "preview clip", last.text.slice(0, ASIDE_PREVIEW_CHARACTERS)),
    );
    this.line = el("div", "aside-line", withTitle(this.toggle, ASIDE_MEANING));
    withAttributes(this.line, { "data-level": cards[0].dataset.level, "data-turn": last.id });
    for (const card of cards) card.addEventListener("beforematch", () => onToggle(true));
  }

  /** The browser's own find still sees turns that are hidden in this way, and opens them. */
  show(isOpen) {
    this.isOpen = isOpen;
    this.toggle.setAttribute("aria-expanded", isOpen);
    for (const card of this.cards) card.hidden = isOpen ? false : "until-found";
  }
}

/** An aside is named after the agent or the step that it is in, if that does nothing else, or else after its model. */
function asideName(node) {
  while (node?.parent?.aside) node = node.parent;
  return node?.name;
}

/** The conversation. The reader's place is kept as a turn, because a revision can add turns anywhere. */
class Turns {
  raw = preferences.get("raw") ?? false;
  #turns = [];
  #cards = [];
  /** By the index of a turn, the `AsideFold` that it is in. */
  #folds = new Map();
  /** By turn id, whether the reader unfolded the turn or folded it. */
  #unfolded = new Map();
  /** By the id of one of its turns, whether the reader opened an aside or closed it. */
  #openAsides = new Map();
  #withDefinition = new Set();

  /** `extras(turn, index)` gives the elements that go under a turn's text. */
  constructor({ onRunClick, extras }) {
    Object.assign(this, { box: $("#turns"), onRunClick, extras });
  }

  /** What `show` needs to bring the reader back here. */
  get place() {
    const top = this.box.getBoundingClientRect().top;
    const reaches = (element) => element.getBoundingClientRect().bottom > top + 1;
    const group = this.box.scrollTop ? [...this.box.children].find(reaches) : null;
    const card = [...(group?.querySelectorAll(".turn") ?? [])].find(reaches);
    const index = this.#cards.indexOf(card);
    return {
      turn: this.#turns[index]?.id,
      index,
      offset: card ? card.getBoundingClientRect().top - top : 0,
      target: this.box.querySelector(".target")?.dataset.turn,
      unfolded: [...this.#unfolded],
      openAsides: [...this.#openAsides],
      withDefinition: [...this.#withDefinition],
    };
  }

  /** The same place in a `Revision`. If the reader's turn is gone, it is the next turn that is left. */
  placeIn(revision) {
    const { place } = this;
    const idOf = (id) => revision.turn(id)?.id;
    const withNewIds = (entries) => entries.map(([id, value]) => [idOf(id), value]).filter(([id]) => id);
    const left = place.turn && this.#turns.slice(place.index).find(({ id }) => idOf(id));
    return {
      turn: idOf(left?.id),
      index: place.index,
      offset: left?.id === place.turn ? place.offset : 0,
      target: idOf(place.target),
      unfolded: withNewIds(place.unfolded),
      openAsides: withNewIds(place.openAsides),
      withDefinition: place.withDefinition.map(idOf).filter(Boolean),
    };
  }

  /** `detail.nodes` must be linked. The matches of `search` are marked. */
  show(detail, search, place) {
    const { turns, nodes } = detail;
    this.#unfolded = new Map(place?.unfolded);
    this.#openAsides = new Map(place?.openAsides);
    this.#withDefinition = new Set(place?.withDefinition);
    const nesting = [];
    for (const node of nodes) nesting.push(node.parent ? nesting[node.parent.index] + (node.kind === "agent") : 0);
    this.#turns = turns;
    this.#cards = turns.map((turn, index) => {
      const card = this.#draw(turn, index, detail, search);
      // A delegation belongs to the sub-agent's run, but its caller said it.
      const level = (nesting[turn.node] ?? 0) - Boolean(turn.addressee);
      if (level > 0) card.dataset.level = Math.min(level, MAX_TURN_INDENT);
      card.classList.toggle("target", turn.id === place?.target);
      return card;
    });
    this.#foldAsides(detail, search);
    const rows = this.#cards.map((card, at) => {
      const fold = this.#folds.get(at);
      return fold?.cards[0] === card ? [fold.line, card] : card;
    });
    const groups = [];
    for (let start = 0; start < turns.length; start += TURNS_IN_A_GROUP) {
      groups.push(el("div", "group", ...rows.slice(start, start + TURNS_IN_A_GROUP).flat()));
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
    for (const { line, cards } of new Set(this.#folds.values())) {
      line.classList.toggle("dim", !cards.some((card) => !card.classList.contains("dim")));
    }
    // A run that has only folded turns would otherwise show nothing when it is chosen.
    if (node && scroll && this.#turns.every((turn) => turn.aside || !belongs(turn))) {
      const folds = this.#turns.map((turn, at) => belongs(turn) && this.#folds.get(at));
      for (const fold of new Set(folds)) this.#setFold(fold, true);
    }
    const all = plural(this.#cards.length, "turn");
    fill($("#lit"), node ? [el("bdi", "", node.name), `: ${count(highlighted.length)} of ${all}`] : all);
    if (node && scroll) this.#bringIntoView(highlighted[0], "start");
  }

  /** Open the aside that a turn is in, unless the reader has closed it. */
  reveal(index) {
    const fold = this.#folds.get(index);
    if (fold && !fold.isOpen && this.#choiceFor(fold) === undefined) fold.show(true);
  }

  goTo(index, block = "start") {
    this.#setFold(this.#folds.get(index), true);
    this.box.querySelector(".target")?.classList.remove("target");
    this.#cards[index]?.classList.add("target");
    this.#bringIntoView(this.#cards[index], block);
  }

  /** An aside starts folded, unless it has a match of the search. */
  #foldAsides({ nodes, signals }, search) {
    this.#folds = new Map();
    for (let start = 0, end = 0; start < this.#turns.length; start = ++end) {
      while (this.#turns[end]?.aside) end++;
      if (end === start) continue;
      const turns = this.#turns.slice(start, end);
      const fold = new AsideFold(turns, this.#cards.slice(start, end), nodes, (isOpen) => this.#setFold(fold, isOpen));
      fold.show(this.#choiceFor(fold) ?? turns.some((turn) => hasMatch(turn, signals, search)));
      for (let at = start; at < end; at++) this.#folds.set(at, fold);
    }
  }

  /** Whether the reader has opened the aside or closed it, if either. A revision may have put turns before it. */
  #choiceFor(fold) {
    return this.#openAsides.get(fold.ids.find((id) => this.#openAsides.has(id)));
  }

  #setFold(fold, isOpen) {
    if (!fold) return;
    for (const id of fold.ids) this.#openAsides.delete(id);
    this.#openAsides.set(fold.ids[0], isOpen);
    if (fold.isOpen !== isOpen) fold.show(isOpen);
  }

  /** A group that is out of view has a guessed height, so those near the element are laid out before it is measured. */
  #bringIntoView(element, block) {
    const group = element?.closest(".group");
    for (const near of [group?.previousSibling, group, group?.nextSibling]) near?.classList.add("laid-out");
    element?.scrollIntoView({ block });
  }

  #draw(turn, index, { nodes, definitions, signals }, search) {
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
      el("span", "step", turn.origin ?? (turn.addressee ? "delegation" : stepName(turn))),
      turn.who.toLowerCase() !== turn.step &&
        el("span", "who clip", el("bdi", "", turn.who), turn.addressee && ` → ${turn.addressee}`),
      turn.context && withTitle(el("span", "flag quiet", "replayed"), "Sent again as history from an earlier run"),
      turn.sent_as &&
        withTitle(el("span", "flag quiet", `sent as ${turn.sent_as}`), "The role in which the model was given it"),
      turn.quotes && this.#drawQuotes(turn.quotes),
      ...(turn.signals ?? []).map((at) =>
        withTitle(el("span", "flag signal", ...drawSignalName(signals[at].name, search)), signals[at].message),
      ),
      el("span", "tools", ...tools.map((tool) => withAttributes(tool, { tabindex: -1 }))),
    );
    const number = linkTo({ turn: index + 1, span: null }, "number", `${index + 1}`);
    withAttributes(number, { tabindex: -1, title: "A link to this turn" });
    const body = el("div", "card", heading, ...this.#text(turn, search), definition, ...this.extras(turn, index));
    const card = el("div", turn.context ? "turn replayed" : "turn", number, body);
    Object.assign(card.dataset, { step: turn.step, turn: turn.id });
    card.classList.toggle("aside", Boolean(turn.aside));
    card.classList.toggle("by-application", Boolean(turn.origin));
    return card;
  }

  #drawQuotes(quotes) {
    const links = quotes
      .slice(0, MAX_QUOTE_LINKS)
      .map(([first, last]) => button("plain", () => this.goTo(first), first + 1, last > first && `-${last + 1}`));
    return el("span", "note quotes", "quotes", ...links, quotes.length > links.length && "…");
  }

  #text(turn, search) {
    const tree = this.raw ? turn.text : formatted(turn);
    const text = plainText(tree);
    const body = el("div", "text");
    if (!isLong(text)) {
      fill(body, drawText(tree, { search }));
      return [body];
    }
    const toggle = button("more", () => {
      this.#unfolded.set(turn.id, !isUnfolded());
      show();
      if (!isUnfolded()) body.closest(".turn").scrollIntoView({ block: "nearest" });
    });
    const isUnfolded = () => this.#unfolded.get(turn.id) ?? search.isIn(text);
    const show = () => {
      fill(body, drawText(tree, { search, limit: isUnfolded() ? Infinity : CHARACTERS_WHEN_FOLDED }));
      body.classList.toggle("folded", !isUnfolded());
      toggle.textContent = isUnfolded() ? "Fold" : `Show all ${plural(turn.text.length, "character")}`;
      toggle.setAttribute("aria-expanded", isUnfolded());
    };
    show();
    return [body, toggle];
  }
}

const stepName = (turn) => (turn.aside && turn.step === "answer" ? "reply" : turn.step);

function formatted(turn) {
  const isLongCall = turn.arguments && turn.text.length > MAX_PLAIN_CALL_CHARACTERS;
  const call = isLongCall && jsonTree(turn.arguments);
  if (call) return [call[0], `${turn.tool}(`].concat(call.slice(1), ")");
  return jsonTree(turn.text) ?? turn.markdown ?? turn.text;
}

/** Whether the turn's text, as recorded or as formatted, or one of its signals has a match of the search. */
function hasMatch(turn, signals, search) {
  if (!search.words.length) return false;
  const names = (turn.signals ?? []).map((at) => signals[at].name);
  return [turn.text, ...names].some((text) => search.isIn(text)) || search.isIn(plainText(formatted(turn)));
}

function isLong(text) {
  if (text.length > CHARACTERS_WHEN_FOLDED) return true;
  const lines = text.split("\n").map((line) => Math.ceil(line.length / CHARACTERS_IN_A_LINE) || 1);
  return lines.reduce((sum, more) => sum + more) > MAX_UNFOLDED_LINES;
}
