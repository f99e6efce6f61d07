const FILTERS = {
  all: () => true,
  errors: (run) => run.outcome === "error" || run.outcome === "recovered",
  failed: (run) => run.outcome === "error",
  clean: (run) => run.outcome === "success",
  incomplete: (run) => !run.complete,
};

/** The searchable list of runs. */
class RunList {
  runs = new Map();
  openId = null;
  words = [];
  #found = null;
  #searches = 0;

  /** In `onOpen(id, deliberate)`, `deliberate` is true for a click or Enter, and false for an arrow key. */
  constructor(source, { onOpen, onSearch }) {
    this.source = source;
    this.rows = new Rows($("#runs"), {
      height: 72,
      draw: (run) => this.#draw(run),
      onClick: (run) => onOpen(run.id, true),
      onStep: (run) => onOpen(run.id, false),
    });
    $("#runs").addEventListener(
      "keydown",
      ({ key }) => key === "Enter" && this.rows.current && onOpen(this.rows.current.id, true),
    );
    $("#search").addEventListener("input", async () => (await this.#search(true)) && onSearch());
    $("#search").addEventListener("keydown", (event) => {
      if (event.key !== "Enter" && event.key !== "ArrowDown") return;
      event.preventDefault();
      $("#runs").focus();
      this.rows.step(-Infinity);
    });
    for (const menu of [$("#filter"), $("#sort")]) menu.addEventListener("change", () => this.#arrange(true));
  }

  async apply({ replace, runs }) {
    if (replace) this.runs.clear();
    for (const run of runs) this.runs.set(run.id, run);
    if (replace || runs.length) await this.#search(false);
  }

  markOpen(id) {
    this.openId = id;
    const index = this.rows.values.findIndex((run) => run.id === id);
    this.rows.show(this.rows.values, index);
    if (index >= 0) this.rows.moveTo(index);
  }

  /** Run the search. Returns false if a later search started meanwhile, whose results then count instead. */
  async #search(fromTop) {
    const searchNumber = ++this.#searches;
    const words = $("#search").value.toLowerCase().split(/\s+/).filter(Boolean);
    const found = words.length ? new Set(await this.source.search(words)) : null;
    if (searchNumber !== this.#searches) return false;
    this.words = words;
    this.#found = found;
    this.#arrange(fromTop);
    return true;
  }

  #arrange(fromTop) {
    const { rows } = this;
    const [wanted, key] = [FILTERS[$("#filter").value], $("#sort").value];
    const shown = [...this.runs.values()].filter((run) => wanted(run) && (this.#found?.has(run.id) ?? true));
    shown.sort((a, b) => b.order[key] - a.order[key] || (a.id < b.id ? -1 : 1));
    // Runs that arrive above someone who has scrolled down must not move what they are reading.
    const scrolled = fromTop ? 0 : rows.box.scrollTop;
    const before = Math.floor(scrolled / rows.height);
    const after = scrolled ? shown.findIndex((run) => run.id === rows.values[before]?.id) : -1;
    rows.show(
      shown,
      shown.findIndex((run) => run.id === this.openId),
    );
    rows.box.scrollTop = scrolled + (after < 0 ? 0 : (after - before) * rows.height);
    const all = plural(this.runs.size, "run");
    $("#count").textContent = shown.length === this.runs.size ? all : `${shown.length.toLocaleString("en")} of ${all}`;
  }

  #draw(run) {
    const about = [when(run.started_at), run.agent].filter(Boolean).join(" · ");
    const tokens = withAttributes(el("span", "clip", run.tokens), { title: "Tokens in → out" });
    const row = el(
      "div",
      "listed",
      dot(run.outcome),
      withAttributes(el("span", "task clip", run.task || run.id), { title: run.task, dir: "auto" }),
      el("span", "line", el("span", "clip", about), !run.complete && el("span", "flag", "incomplete")),
      el("span", "line figures", el("span", "", run.time), tokens, el("span", "", run.cost)),
    );
    return withAttributes(row, { role: "option", "aria-selected": run.id === this.openId });
  }
}
