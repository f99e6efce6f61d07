// The server sends this many rows at a time.
const PAGE_ROWS = 100;
// A search starts once typing has paused for this long.
const TYPING_PAUSE_MS = 150;
// A saved page holds no labels.
const LABEL_PARAMS = $("#saved") ? [] : Object.keys(LABEL_FILTERS);
const QUERY_PARAMS = ["q", "filter", "sort", "from", "to", ...Object.keys(GROUP_FILTERS), ...LABEL_PARAMS];
const NO_FILTERS = Object.fromEntries(QUERY_PARAMS.filter((name) => name !== "sort").map((name) => [name, null]));

/** The list of runs. It holds only the pages that have been in view, and asks for the others as they are reached. */
class RunList {
  query = {};
  openId = null;
  /** The last answer to the query. Null if there is none, because the request failed. */
  found = null;
  hasFailed = false;
  /** The flags by which the command has narrowed the runs. */
  narrowedBy = "";
  #loading = Promise.resolve();
  #loads = 0;
  #pages = new Map();
  #typing = null;
  /** Where the next load scrolls to: "top", "open" for the open run, or null to stay. */
  #scrollTo = "open";

  /** In `onOpen(id, deliberate)`, `deliberate` is true for a click or Enter, and false for an arrow key. */
  constructor(source, { onOpen, onLoad }) {
    Object.assign(this, { source, onOpen, onLoad });
    this.labelMenu = new LabelFilterMenu(source);
    this.scope = withAttributes(el("p"), { id: "scope" });
    $("#controls").before(this.scope);
    this.rows = new Rows($("#runs"), {
      height: 72,
      draw: (run, index) => this.#draw(run, index),
      onClick: () => this.#openCurrent(true),
      onStep: () => this.#openCurrent(false),
    });
    $("#runs").addEventListener("keydown", ({ key }) => key === "Enter" && this.#openCurrent(true));
    $("#search").addEventListener("input", () => {
      clearTimeout(this.#typing);
      this.#typing = setTimeout(() => this.#search(), TYPING_PAUSE_MS);
    });
    $("#search").addEventListener("keydown", (event) => {
      if (event.isComposing || (event.key !== "Enter" && event.key !== "ArrowDown")) return;
      event.preventDefault();
      this.#openFirstMatch();
    });
    for (const name of ["filter", "sort"]) {
      $(`#${name}`).addEventListener("change", ({ target }) => address.go({ [name]: target.value }));
    }
  }

  /** Offer the controls that suit the runs, and say what the command has narrowed them by. */
  showState({ ranked, has_labels, narrowed_by }) {
    $("#sort [value=selected]").hidden = !ranked;
    this.labelMenu.button.hidden = !has_labels;
    const text = narrowed_by.join(" ");
    if (text !== this.narrowedBy) fill(this.scope, drawNarrowing(text));
    this.narrowedBy = text;
  }

  /** Follow the address. `defaults` has the values of parameters that it leaves out. Returns true for a new query. */
  setQuery(params, defaults) {
    const given = QUERY_PARAMS.filter((name) => params.get(name)).map((name) => [name, params.get(name)]);
    const query = { ...defaults, ...Object.fromEntries(given) };
    if (JSON.stringify(query) === JSON.stringify(this.query)) return false;
    this.query = query;
    if (!this.#typing) $("#search").value = query.q ?? "";
    $("#filter").value = query.filter ?? "all";
    $("#sort").value = query.sort;
    fill($("#chips"), filterChips(query));
    this.reload(this.#loads ? "top" : "open");
    return true;
  }

  reload(scrollTo = null) {
    // A reload that overtakes the first load of a query must not keep the place that the earlier query had.
    this.#scrollTo = scrollTo ?? this.#scrollTo;
    return (this.#loading = this.#load(++this.#loads));
  }

  /** Wait until the list answers the latest query. */
  async settled() {
    for (let waited; waited !== this.#loading;) await (waited = this.#loading);
  }

  markOpen(id) {
    if (id === this.openId) return;
    this.openId = id;
    const { rows } = this;
    const index = rows.current?.id === id ? rows.cursor : rows.values.findIndex((run) => run && run.id === id);
    rows.show(rows.values, index);
    if (index >= 0) rows.moveTo(index);
    else if (id !== null && this.found) this.reload("open");
  }

  #search() {
    clearTimeout(this.#typing);
    address.go({ q: $("#search").value });
    this.#typing = null;
  }

  async #openFirstMatch() {
    this.#search();
    const typed = $("#search").value;
    await this.settled();
    if (!this.found?.total || typed !== $("#search").value) return;
    $("#runs").focus();
    this.rows.step(-Infinity);
  }

  async #openCurrent(deliberate) {
    const { cursor } = this.rows;
    if (cursor >= 0 && !this.rows.current) await this.#fetchPageOf(cursor);
    if (this.rows.current && cursor === this.rows.cursor) this.onOpen(this.rows.current.id, deliberate);
  }

  async #load(number) {
    const { rows, openId } = this;
    // Runs that arrive above someone who has scrolled down must not move what they are reading.
    const top = this.#scrollTo || !rows.box.scrollTop ? null : Math.floor(rows.box.scrollTop / rows.height);
    const anchor = rows.values[top]?.id;
    let found = null;
    let note = "";
    try {
      found = await this.source.list(this.query, { offset: top, around: anchor, locate: openId });
      if (found.all && !found.total) note = "No run matches.";
    } catch (error) {
      note = `${error.message} The ${this.query.q ? "search" : "list"} will be tried again.`;
    }
    if (number !== this.#loads) return;
    Object.assign(this, { found, hasFailed: !found });
    this.#pages = new Map();
    fill($("#list-note"), note, found && note && button("", () => address.go(NO_FILTERS), "Clear the filters"));
    this.#show(found, { top, anchor, located: openId });
    this.onLoad();
  }

  #show(found, { top, anchor, located }) {
    const { rows } = this;
    // The count takes some of the list's height, so it is written before the list is scrolled.
    const all = found ? plural(found.all, "run") : "";
    $("#count").textContent = found?.total === found?.all ? all : `${count(found.total)} of ${all}`;
    const values = new Array(found?.total ?? 0);
    found?.runs.forEach((run, at) => (values[found.offset + at] = run));
    const indexOf = (id) => values.findIndex((run) => run && run.id === id);
    const scrolled = this.#scrollTo ? 0 : rows.box.scrollTop;
    const moved = anchor ? indexOf(anchor) : -1;
    rows.show(values, found && located === this.openId ? found.position : indexOf(this.openId));
    rows.box.scrollTop = scrolled + (moved < 0 ? 0 : (moved - top) * rows.height);
    if (this.#scrollTo === "open" && rows.cursor >= 0) rows.moveTo(rows.cursor);
    this.#scrollTo = null;
  }

  #fetchPageOf(index) {
    const offset = index - (index % PAGE_ROWS);
    if (!this.#pages.has(offset)) this.#pages.set(offset, this.#fetchPage(offset));
    return this.#pages.get(offset);
  }

  async #fetchPage(offset) {
    const [{ values }, pages, loads] = [this.rows, this.#pages, this.#loads];
    const page = await this.source.list(this.query, { offset }).catch(() => null);
    if (!page) pages.delete(offset);
    if (!page || loads !== this.#loads || values !== this.rows.values) return;
    page.runs.forEach((run, at) => offset + at < values.length && (values[offset + at] = run));
    this.rows.redraw();
  }

  #draw(run, index) {
    if (!run) {
      this.#fetchPageOf(index);
      return el("div", "unloaded");
    }
    const about = [when(run.started_at), run.agent].filter(Boolean).join(" · ");
    const [signal, ...others] = run.signals.map(spaced);
    const signals = signal && el("span", "flag signal clip", signal, others.length && ` +${others.length}`);
    const row = el(
      "div",
      "listed",
      dot(run.outcome),
      el(
        "span",
        "first",
        withAttributes(el("span", "task clip", run.task || run.id), { title: run.task, dir: "auto" }),
        run.labelled && withAttributes(el("span", "tick", "✓"), { role: "img", "aria-label": "Labelled" }),
      ),
      el("span", "line", el("span", "clip", about), !run.complete && el("span", "flag", "incomplete")),
      el(
        "span",
        "line figures",
        el("span", "", run.time),
        signal
          ? withTitle(signals, [signal, ...others].join(", "))
          : withTitle(el("span", "clip", run.tokens), "Tokens in → out"),
        el("span", "", run.cost),
      ),
    );
    return withAttributes(row, { role: "option", "aria-selected": run.id === this.openId });
  }
}

const drawNarrowing = (flags) => flags && el("span", "narrowing", "Narrowed by ", el("code", "", flags));

/** A button for each filter that the overview or the menu of labels has set, which removes it. */
function filterChips(query) {
  const chip = (label, changes) =>
    withTitle(
      button("chip", () => address.go(changes, { push: true }), el("span", "clip", label), el("span", "", "×")),
      `Remove this filter: ${label}`,
    );
  const groups = Object.entries(GROUP_FILTERS).filter(([param]) => query[param]);
  return [
    (query.from || query.to) && chip(periodName(Number(query.from), Number(query.to)), { from: null, to: null }),
    ...groups.map(([param, { label }]) => chip(label(query[param]), { [param]: null })),
    ...LABEL_PARAMS.filter((param) => query[param]).map((param) =>
      chip(labelFilterName(param, query[param]), { [param]: null }),
    ),
  ];
}
