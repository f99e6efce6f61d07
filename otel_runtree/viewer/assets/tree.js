// Deeper nodes show their depth as a number, so that their names stay in view.
const MAX_TREE_INDENT = 8;
// In pixels: a letter of a name in a wide font, a level of indentation, and the rest of a row as `run.css` lays it out.
const LETTER_WIDTH = 7.4;
const INDENT_WIDTH = 14;
const REST_OF_ROW_WIDTH = 356;
// The flag after the name of an aside takes this many pixels.
const ASIDE_FLAG_WIDTH = 48;
const ASIDE_MEANING = "A call beside the dialogue, such as a summariser's, a router's or a guard's";

/** Add to nodes that come depth first their `index`, their `parent`, and `last`, the index of their last descendant. */
function linkNodes(nodes) {
  const above = [];
  nodes.forEach((node, index) => {
    Object.assign(node, { index, last: index, parent: above[node.depth - 1] });
    above[node.depth] = node;
  });
  for (const { parent, last } of nodes.toReversed()) if (parent) parent.last = Math.max(parent.last, last);
}

/** The run tree. At most one node is chosen. */
class Tree {
  nodes = [];
  chosen = null;
  #folded = new Set();
  #namesWidth = 0;

  constructor(onChoose) {
    this.onChoose = onChoose;
    this.rows = new Rows($("#tree"), {
      height: 30,
      draw: (node) => this.#draw(node),
      onClick: (node, target) =>
        target.matches(".expander") ? this.#fold(node, !this.#folded.has(node.id)) : this.toggle(node),
    });
    $("#tree").addEventListener("keydown", (event) => this.#key(event));
    new ResizeObserver(() => this.#fitColumns()).observe($("#tree-pane"));
  }

  /** With a `Revision` of the item that is shown, the same runs stay chosen, folded and in view. */
  show(nodes, revision) {
    const { rows } = this;
    const same = (node) => revision?.node(node?.id) ?? null;
    const scrolled = revision ? rows.box.scrollTop : 0;
    const top = Math.floor(scrolled / rows.height);
    const anchor = scrolled > 0 && same(rows.values[top]);
    linkNodes(nodes);
    this.#folded = new Set([...this.#folded].flatMap((id) => revision?.node(id)?.id ?? []));
    Object.assign(this, { nodes, chosen: same(this.chosen) });
    this.#arrange(same(rows.current));
    const moved = rows.values.indexOf(anchor);
    rows.scrollTo(scrolled + (moved < 0 ? 0 : (moved - top) * rows.height));
    const width = ({ name, depth, aside }) =>
      name.length * LETTER_WIDTH + Math.min(depth, MAX_TREE_INDENT) * INDENT_WIDTH + (aside ? ASIDE_FLAG_WIDTH : 0);
    this.#namesWidth = nodes.reduce((widest, node) => Math.max(widest, width(node)), 0);
    $("#run").style.setProperty("--names", `${this.#namesWidth}px`);
    this.#fitColumns();
  }

  #fitColumns() {
    $("#tree-pane").classList.toggle("tight", $("#tree-pane").offsetWidth < this.#namesWidth + REST_OF_ROW_WIDTH);
  }

  toggle(node, scroll = true) {
    this.choose(node === this.chosen ? null : node, scroll);
  }

  choose(node, scroll = true) {
    this.chosen = node;
    for (let above = node?.parent; above; above = above.parent) this.#folded.delete(above.id);
    this.onChoose(scroll);
    this.#arrange(node ?? this.rows.current);
    if (node) this.rows.moveTo(this.rows.cursor);
  }

  chooseNextError() {
    const failed = this.nodes.filter((node) => node.status === "error");
    if (failed.length) this.choose(failed.find((node) => node.index > (this.chosen?.index ?? -1)) ?? failed[0]);
  }

  #key(event) {
    const node = this.rows.current;
    if (!node || event.altKey || !["Enter", " ", "ArrowLeft", "ArrowRight"].includes(event.key)) return;
    event.preventDefault();
    const isOpen = this.#isOpen(node);
    if (event.key === "ArrowLeft") {
      if (isOpen) this.#fold(node, true);
      else if (node.parent) this.rows.moveTo(this.rows.values.indexOf(node.parent));
    } else if (event.key === "ArrowRight") {
      if (isOpen) this.rows.step(1);
      else this.#fold(node, false);
    } else {
      this.toggle(node);
    }
  }

  /** Null for a node with nothing beneath it. */
  #isOpen(node) {
    return node.last > node.index ? !this.#folded.has(node.id) : null;
  }

  #fold(node, folded) {
    this.#folded[folded ? "add" : "delete"](node.id);
    this.#arrange(node);
  }

  #arrange(cursor) {
    const shown = [];
    for (let node = this.nodes[0]; node; node = this.nodes[(this.#isOpen(node) ? node.index : node.last) + 1])
      shown.push(node);
    this.rows.show(shown, Math.max(0, shown.indexOf(cursor)));
  }

  #draw(node) {
    const isOpen = this.#isOpen(node);
    const label = el(
      "span",
      "label",
      el("span", isOpen === null ? "leaf" : "expander"),
      dot(node.status ?? "unknown"),
      el("span", "badge", node.kind),
      node.depth > MAX_TREE_INDENT && withTitle(el("span", "depth", `${node.depth}`), "Depth"),
      withTitle(el("span", "name clip", node.name), node.name),
      node.aside && withTitle(el("span", "flag quiet", "aside"), ASIDE_MEANING),
    );
    label.style.setProperty("--depth", Math.min(node.depth, MAX_TREE_INDENT));
    const bar = node.bar && el("span", "bar");
    bar?.style.setProperty("--from", node.bar[0]);
    bar?.style.setProperty("--share", node.bar[1]);
    const cells = [
      el("span", "steps", node.steps),
      el("span", "track", bar),
      el("span", "time", node.time),
      el("span", "cost", node.cost),
    ];
    const row = el("div", "node", label, ...cells);
    row.classList.toggle("within", node.index > this.chosen?.index && node.index <= this.chosen.last);
    return withAttributes(row, {
      role: "treeitem",
      "aria-level": node.depth + 1,
      "aria-expanded": isOpen,
      "aria-selected": node === this.chosen,
      "data-run": node.id,
      "data-kind": node.kind,
      "data-status": node.status,
    });
  }
}
