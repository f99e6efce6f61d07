// Where the runs come from: the server, or the saved file itself. Both answer the same questions in the same form.
// A query is an object of the list's parameters, which `viewer/queries.py` describes.

// With the server's own pause between scans, a new file shows within about a second.
const POLL_MS = 700;

class LiveSource {
  #lastInOrder = Promise.resolve();

  /** Call `onState(state)` for ever, or `onState(null, error)` while the server does not answer or refuses. */
  async follow(onState) {
    for (; ; await new Promise((wake) => setTimeout(wake, POLL_MS))) {
      await request("state").then(onState, (error) => onState(null, error)).catch(reportError);
    }
  }

  list(query, page) {
    return request("list", { ...query, ...page });
  }

  overview(query, edges) {
    return request("overview", { ...query, edges });
  }

  labelChoices() {
    return request("label_choices");
  }

  /** With `seen`, the labels in the answer say how the run has changed since that revision. */
  detail(id, reveal, seen) {
    return request("run", { id, reveal: reveal || null }, seen);
  }

  nextUnlabelled(query, after) {
    return this.#inOrder("next", { ...query, after });
  }

  /** Take or renew this tab's leases on the runs `ids`, and give up those on the runs `released`. */
  hold(ids, released) {
    return this.#inOrder("hold", {}, { ids, released });
  }

  save(labels) {
    return request("labels", {}, labels);
  }

  undo(save) {
    return this.#inOrder("undo", {}, save);
  }

  notes() {
    return request("notes");
  }

  editModes(edit) {
    return request("modes", {}, edit);
  }

  /** Requests that may change the tab's leases wait for each other, so that a late release cannot end a newer lease. */
  #inOrder(route, params, sent) {
    if (!tabStorage.get("tab")) tabStorage.set("tab", Math.random().toString(36).slice(2));
    const answer = this.#lastInOrder.then(() => request(route, { ...params, tab: tabStorage.get("tab") }, sent));
    this.#lastInOrder = answer.catch(() => {});
    return answer;
  }
}

const FILTERS = {
  errors: (run) => run.outcome === "error" || run.outcome === "recovered",
  failed: (run) => run.outcome === "error",
  clean: (run) => run.outcome === "success",
  incomplete: (run) => !run.complete,
  signals: (run) => run.signals.length > 0,
};

class SavedSource {
  constructor({ items, narrowed_by }) {
    Object.assign(this, { items, narrowed_by });
  }

  follow(onState) {
    const ranked = this.items.some(({ summary }) => summary.order.selected);
    onState({
      version: 1,
      runs: this.items.length,
      problems: [],
      reading: false,
      ranked,
      narrowed_by: this.narrowed_by,
    });
  }

  async list(query, { locate }) {
    const key = query.sort in (this.items[0]?.summary.order ?? {}) ? query.sort : "start";
    const runs = this.#matching(query).map(({ summary }) => summary);
    runs.sort((a, b) => b.order[key] - a.order[key] || b.order.start - a.order.start || (a.id < b.id ? -1 : 1));
    const starts = sorted(runs.map((run) => run.order.start).filter(Boolean));
    const position = runs.findIndex((run) => run.id === locate);
    return {
      total: runs.length,
      all: this.items.length,
      first: starts[0],
      last: starts.at(-1),
      offset: 0,
      runs,
      position,
    };
  }

  async overview(query, edges) {
    const items = this.#matching(query);
    const periods = edges.slice(1).map(() => ({ runs: 0, failed: 0, recovered: 0, cost: 0 }));
    const whole = { runs: 0, failed: 0, recovered: 0, cost: 0 };
    const groups = { tool: new Map(), agent: new Map(), version: new Map(), signal: new Map() };
    const listed = new Set(items.map(({ summary }) => summary.id));
    const duplicates = new Set(items.filter((item) => listed.has(item.repeats_usage_of)).map(({ summary }) => summary));
    for (const { summary, groups: own } of items) {
      const period = summary.order.start && periods[edges.findLastIndex((edge) => edge <= summary.order.start)];
      for (const sum of [whole, period].filter(Boolean)) {
        sum.runs += 1;
        sum.failed += summary.outcome === "error";
        sum.recovered += summary.outcome === "recovered";
        sum.cost += duplicates.has(summary) ? 0 : summary.order.cost;
      }
      for (const [by, name, uses, failed] of own) {
        const [, usesSoFar, failedSoFar] = groups[by].get(name) ?? [name, 0, 0];
        groups[by].set(name, [name, usesSoFar + uses, failedSoFar + failed]);
      }
    }
    const times = sorted(items.filter(({ summary }) => summary.time).map(({ summary }) => summary.order.time));
    return {
      whole,
      periods,
      flagged: items.filter(({ summary }) => FILTERS.signals(summary)).length,
      unpriced: items.some(({ summary }) => summary.unpriced && !duplicates.has(summary)),
      usage_duplicates: duplicates.size,
      median_ms: percentile(times, 0.5),
      p95_ms: percentile(times, 0.95),
      groups: Object.fromEntries(Object.entries(groups).map(([by, rows]) => [by, [...rows.values()]])),
    };
  }

  async detail(id) {
    return this.items.find((item) => item.summary.id === id)?.detail ?? null;
  }

  #matching(query) {
    const words = wordsOf(query);
    const inGroups = Object.entries(GROUP_FILTERS).filter(([param]) => query[param]);
    return this.items.filter(
      ({ summary, groups, search_text }) =>
        (!Object.hasOwn(FILTERS, query.filter) || FILTERS[query.filter](summary)) &&
        (!query.from || summary.order.start >= query.from) &&
        (!query.to || summary.order.start < query.to) &&
        inGroups.every(([param, wanted]) =>
          groups.some(
            ([by, name, , failed]) => by === wanted.by && name === query[param] && (failed || !wanted.failed),
          ),
        ) &&
        words.every((word) => search_text.includes(word)),
    );
  }
}

const sorted = (numbers) => numbers.sort((a, b) => a - b);

/** Interpolated between the two nearest values, as in `stats`. */
function percentile(ordered, share) {
  const position = share * (ordered.length - 1);
  const [below, above] = [ordered[Math.floor(position)], ordered[Math.ceil(position)]];
  return ordered.length ? below + (above - below) * (position % 1) : null;
}

/** The parameters that keep the runs with one tool, agent, version or signal, or only those in which it failed. */
const GROUP_FILTERS = {
  tool: { by: "tool", label: (name) => `Calls ${name}` },
  failed_tool: { by: "tool", failed: true, label: (name) => `${name} failed` },
  agent: { by: "agent", label: (name) => `Has agent ${name}` },
  failed_agent: { by: "agent", failed: true, label: (name) => `${name} failed` },
  version: { by: "version", label: (name) => `Version ${name}` },
  failed_version: { by: "version", failed: true, label: (name) => `Failed in version ${name}` },
  signal: { by: "signal", label: (name) => `Signal: ${spaced(name)}` },
};
