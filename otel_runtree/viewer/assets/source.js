// Where the runs come from: the server, or the saved file itself. Both have the same three methods.

const POLL_MS = 700;

class LiveSource {
  async follow(onChanges, onState) {
    for (let version = 0; ; await new Promise((wake) => setTimeout(wake, POLL_MS))) {
      const changes = await this.#get("runs", { since: version });
      onState(changes ? "live" : "offline");
      if (!changes) continue;
      version = changes.version;
      onChanges(changes);
    }
  }

  detail(id) {
    return this.#get("run", { id });
  }

  async search(words) {
    return (
      (await this.#get(
        "search",
        words.map((word) => ["word", word]),
      )) ?? []
    );
  }

  #get(route, query) {
    return fetch(`${route}?${new URLSearchParams(query)}`)
      .then((answer) => answer.json())
      .catch(() => null);
  }
}

class SavedSource {
  constructor(items) {
    this.items = items;
  }

  follow(onChanges) {
    onChanges({ replace: true, runs: this.items.map((item) => item.summary), problems: [], reading: false });
  }

  detail(id) {
    return this.items.find((item) => item.summary.id === id)?.detail;
  }

  search(words) {
    return this.items
      .filter((item) => words.every((word) => item.search_text.includes(word)))
      .map(({ summary }) => summary.id);
  }
}
