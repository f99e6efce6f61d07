// A plot over time has at most this many bars.
const MAX_PERIODS = 48;
// A table starts with this many rows.
const INITIAL_ROWS = 8;
// The worst error rate fills its bar only from this rate up, so that 1% does not look alarming.
const MIN_FULL_BAR_RATE = 0.25;

// The parts of a local time, largest first, and the lengths that a period may have in each.
const PERIOD_LENGTHS = [
  ["year", [1, 10, 100, 1000]],
  ["month", [1, 3]],
  ["day", [1, 7]],
  ["hour", [1, 3, 6, 12]],
  ["minute", [1, 5, 15, 30]],
  ["second", [1, 5, 15, 30]],
];

/** Equal periods that cover two moments. They follow the reader's calendar, so a day starts at their midnight. */
function periodsBetween(first, last) {
  if (first == null) return { edges: [] };
  const at = new Date(first);
  const start = [at.getFullYear(), at.getMonth(), at.getDate(), at.getHours(), at.getMinutes(), at.getSeconds()];
  for (const [part, [unit, lengths]] of [...PERIOD_LENGTHS.entries()].reverse()) {
    for (const length of lengths) {
      const [year, month = 0, day = 1, ...time] = start.slice(0, part + 1);
      const parts = [year, month, day, ...time];
      if (unit !== "day") parts[part] -= parts[part] % length;
      const edges = [new Date(...parts).getTime()];
      for (let steps = 0; edges.at(-1) <= last && steps < MAX_PERIODS; steps++) {
        parts[part] += length;
        // An hour that summer time skips would be a period of no length.
        if (new Date(...parts) > edges.at(-1)) edges.push(new Date(...parts).getTime());
      }
      if (edges.at(-1) > last) return { edges, unit, name: length === 1 ? unit : plural(length, unit) };
    }
  }
  return { edges: [] };
}

function periodName(from, to) {
  if (!(new Date(from) <= new Date(to))) return "A period";
  const isMidnight = (moment) => new Date(moment).setHours(0, 0, 0, 0) === moment;
  if (isMidnight(from) && isMidnight(to) && from < to)
    return new Intl.DateTimeFormat([], DATE).formatRange(from, to - 1);
  const seconds = [from, to].some((moment) => new Date(moment).getSeconds()) ? { second: "2-digit" } : {};
  return new Intl.DateTimeFormat([], { ...DATE, ...HOUR, ...seconds }).formatRange(from, to);
}

const percent = (part, whole) => (whole ? `${((100 * part) / whole).toFixed(part && part < whole / 10 ? 1 : 0)}%` : "");

function dollars(cost) {
  const digits = cost >= 1 || !cost ? 2 : 4;
  return `$${cost.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

function duration(ms) {
  if (ms == null) return "–";
  const [size, unit] =
    [
      [3_600_000, "h"],
      [60_000, "min"],
      [1000, "s"],
    ].find(([size]) => ms >= size) ?? [];
  return unit ? `${(ms / size).toFixed(1)} ${unit}` : `${Math.round(ms)} ms`;
}

function sized(element, share) {
  element.style.setProperty("--share", share || 0);
  return element;
}

/** Figures and plots of the runs that the list holds. A click on any of them narrows the list. */
class Overview {
  #loads = 0;
  #drawn = "";
  /** The query that is being answered, and the list to load afterwards if it has changed meanwhile. */
  #asked = null;
  #waiting = null;
  #expanded = new Set();

  constructor(source) {
    this.source = source;
  }

  /** The figures can take longer than the files take to change, so one query has one request under way at most. */
  async load(list) {
    const { query, found, narrowedBy } = list;
    if (query === this.#asked) return void (this.#waiting = list);
    const number = ++this.#loads;
    [this.#asked, this.#waiting] = [query, null];
    const periods = periodsBetween(found?.first, found?.last);
    const figures = await this.source.overview(query, periods.edges).catch((error) => error);
    const drawn = JSON.stringify([query, narrowedBy, periods, figures, figures.message]);
    if (number !== this.#loads) return;
    this.#asked = null;
    if (drawn !== this.#drawn)
      keepingFocus(() => this.#draw({ query, found, narrowedBy }, figures, periods), $("#overview-button"));
    this.#drawn = drawn;
    if (this.#waiting) await this.load(this.#waiting);
  }

  #draw({ query, found, narrowedBy }, figures, periods) {
    const chips = filterChips(query);
    const isFiltered = chips.some(Boolean) || query.q || (query.filter ?? "all") !== "all";
    fill(
      $("#overview-scope"),
      found?.first != null && el("span", "", new Intl.DateTimeFormat([], DATE).formatRange(found.first, found.last)),
      drawNarrowing(narrowedBy),
      chips,
      isFiltered && button("plain", () => address.go(NO_FILTERS, { push: true }), "Show all runs"),
    );
    if (figures instanceof Error) fill($("#plots"), el("p", "empty", figures.message));
    else if (!figures.whole.runs) fill($("#plots"), el("p", "empty", found?.all ? "No run matches." : "No runs yet."));
    else {
      const labels = figures.labels && this.#labels(figures.labels);
      fill($("#plots"), this.#totals(figures), labels, this.#overTime(figures, periods), this.#tables(figures.groups));
    }
  }

  #narrow(changes) {
    address.go(changes, { push: true, reading: !isNarrow() });
  }

  #totals({ whole, flagged, unpriced, usage_duplicates, median_ms, p95_ms }) {
    const total = (name, value, note, changes) =>
      button("total", () => this.#narrow(changes), el("span", "", name), el("b", "", value), el("span", "", note));
    const cost = whole.cost ? dollars(whole.cost) + (unpriced ? "+" : "") : "–";
    const without = usage_duplicates ? `, without ${plural(usage_duplicates, "duplicate")}` : "";
    const counted = whole.runs - usage_duplicates;
    const each = whole.cost ? `${dollars(whole.cost / counted)} a run${without}` : "none is known";
    return el(
      "div",
      "totals",
      total("Runs", count(whole.runs), "in the list", { sort: "start" }),
      total("Error rate", percent(whole.failed, whole.runs), plural(whole.failed, "failed run"), { filter: "failed" }),
      total("With a signal", percent(flagged, whole.runs), plural(flagged, "run"), { filter: "signals" }),
      total("Cost", cost, each, { sort: "cost" }),
      total("Median time", duration(median_ms), `95th percentile ${duration(p95_ms)}`, { sort: "time" }),
    );
  }

  /** Each judge's rates, and then the counts of people's answers and of those of a judge's that have no rate. */
  #labels({ counts, rates, is_chosen_by_labels }) {
    const keyOf = ({ question, judge }) => JSON.stringify([question, judge]);
    const rated = Map.groupBy(rates, keyOf);
    const unrated = counts.questions.filter((given) => !rated.has(keyOf(given)));
    return [
      ...[...rated.values()].map((same) =>
        drawJudgeRates(same, is_chosen_by_labels, (changes) => this.#narrow(changes)),
      ),
      unrated.length && el("div", "all-answers", ...unrated.map((given) => this.#answers(given, counts.runs))),
    ];
  }

  #answers(given, listed) {
    const { question, judge, answered, answers, disagreements } = given;
    // The name becomes part of an id, which `keepingFocus` writes into a selector.
    const name = `answers-${JSON.stringify([question, judge]).replace(/[^a-z0-9]/gi, (sign) => `_${sign.charCodeAt(0)}`)}`;
    const figure = this.#table(name, spaced(question), answers, ([answer, runs]) => [
      this.#bar(spaced(`${answer}`), runs / answered, count(runs), byAnswer(given, answer)),
      el("span", "uses", percent(runs, answered)),
    ]);
    const link = (runs, text, changes) =>
      runs && button("plain", () => this.#narrow(changes), `${count(runs)} ${text}`);
    const more = el(
      "div",
      "answered",
      el("span", "", `${plural(answered, "run")} answered`),
      judge === null && link(listed - answered, "not answered", labelFilter("unanswered", question)),
      link(
        disagreements,
        judge === null ? "where people differ" : "where people differ from it",
        byDisagreement(given),
      ),
    );
    figure?.classList.add("answers");
    figure?.querySelector("h2").after(el("span", "clip", whoAnswered(judge)));
    figure?.append(more);
    return figure;
  }

  #overTime({ whole, periods }, scale) {
    if (!periods.length) return [];
    const undated = whole.runs - periods.reduce((sum, { runs }) => sum + runs, 0);
    const legend = ["clean", "recovered", "failed"].map((name) =>
      el("span", `legend ${name}`, name === "clean" ? "no error" : name),
    );
    const note = undated ? `Not shown: ${plural(undated, "run")} with no start time` : "";
    const runs = this.#plot(periods, scale, {
      id: "runs-plot",
      heading: [el("h2", "", `Runs per ${scale.name}`), ...legend],
      note,
      value: (period) => period.runs,
      write: count,
      describe: ({ runs, failed, recovered }) =>
        `${plural(runs, "run")}, ${count(failed)} failed, ${count(recovered)} recovered`,
      parts: (period) =>
        ["recovered", "failed"].map((name) => period[name] && sized(el("span", name), period[name] / period.runs)),
    });
    const cost = this.#plot(periods, scale, {
      id: "cost-plot",
      heading: [el("h2", "", `Cost per ${scale.name}`)],
      value: (period) => period.cost,
      write: (top) =>
        `$${top.toLocaleString("en", { minimumFractionDigits: top % 1 ? 2 : 0, maximumFractionDigits: 6 })}`,
      describe: ({ runs, cost }) => `${dollars(cost)} for ${plural(runs, "run")}`,
    });
    return [runs, whole.cost > 0 && cost];
  }

  #plot(periods, { edges, unit }, { id, heading, value, write, describe, parts, note = "" }) {
    const top = roundUp(Math.max(...periods.map(value)));
    const readout = el("span", "readout clip", note);
    const columns = periods.map((period, at) => {
      const [from, to] = [edges[at], edges[at + 1]];
      const label = `${periodName(from, to)}: ${describe(period)}`;
      const bar = value(period) > 0 && sized(el("span", "column-bar", ...(parts?.(period) ?? [])), value(period) / top);
      const column = button("column", () => this.#narrow({ from, to }), bar);
      column.disabled = !period.runs;
      column.onpointerenter = column.onfocus = () => (readout.textContent = label);
      column.onpointerleave = column.onblur = () => (readout.textContent = note);
      return withAttributes(column, { "aria-label": label });
    });
    const date = { month: "short", day: "numeric" };
    const format = { year: DATE, month: DATE, day: date, hour: { ...date, ...HOUR }, minute: HOUR }[unit];
    const clock = new Intl.DateTimeFormat([], format ?? { ...HOUR, second: "2-digit" });
    const ticks = [...new Set([0, Math.floor(periods.length / 2), periods.length])].map((at) =>
      sized(el("span", "", clock.format(edges[at])), at / periods.length),
    );
    const half = Number.isInteger(top / 2) || !parts ? write(top / 2) : "";
    const figure = el(
      "figure",
      "plot",
      el("figcaption", "", ...heading),
      el("div", "scale", ...[write(top), half, "0"].map((text) => el("span", "", text))),
      el("div", "columns", ...columns),
      el("div", "ticks", ...ticks),
      readout,
    );
    return withAttributes(figure, { id });
  }

  #tables(groups) {
    const byRate = ([nameA, usesA, failedA], [nameB, usesB, failedB]) =>
      failedB / usesB - failedA / usesA || usesB - usesA || (nameA < nameB ? -1 : 1);
    const rates = (by, heading, noun) => {
      const rows = groups[by].toSorted(byRate);
      const worst = rows[0] && Math.max(rows[0][2] / rows[0][1], MIN_FULL_BAR_RATE);
      return this.#table(by, heading, rows, ([name, uses, failed]) => [
        this.#bar(name, failed / uses / worst, percent(failed, uses), { [failed ? `failed_${by}` : by]: name }),
        withTitle(
          button("plain uses", () => this.#narrow({ [by]: name }), `${count(failed)} of ${plural(uses, noun)}`),
          `List every run with ${name}`,
        ),
      ]);
    };
    const signals = groups.signal.toSorted((a, b) => b[1] - a[1] || (a[0] < b[0] ? -1 : 1));
    return [
      rates("tool", "Tools by error rate", "call"),
      rates("agent", "Agents by error rate", "call"),
      this.#table("signal", "Signals", signals, ([name, runs]) => [
        this.#bar(spaced(name), runs / signals[0][1], count(runs), { signal: name }),
        el("span", "uses", runs === 1 ? "run" : "runs"),
      ]),
      rates("version", "Versions by error rate", "run"),
    ];
  }

  #bar(name, share, figure, changes) {
    const parts = [
      el("span", "clip", name),
      el("span", "meter", share && sized(el("span"), share)),
      el("b", "", figure),
    ];
    return withTitle(
      button("rate", () => this.#narrow(changes), ...parts),
      name,
    );
  }

  #table(by, heading, rows, draw) {
    if (!rows.length) return null;
    const body = el("div", "rates");
    const more = button("plain", () => {
      if (!this.#expanded.delete(by)) this.#expanded.add(by);
      show();
    });
    const show = () => {
      fill(body, (this.#expanded.has(by) ? rows : rows.slice(0, INITIAL_ROWS)).flatMap(draw));
      more.textContent = this.#expanded.has(by) ? "Show fewer" : `Show all ${count(rows.length)}`;
    };
    show();
    const caption = el("figcaption", "", el("h2", "", heading), rows.length > INITIAL_ROWS && more);
    return withAttributes(el("figure", "", caption, body), { id: `${by}-plot` });
  }
}

/** The next round number, for the top of a scale. */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value || 1));
  return [1, 1.2, 1.6, 2, 3, 4, 6, 8, 10].map((times) => times * power).find((round) => round >= value) ?? value;
}
