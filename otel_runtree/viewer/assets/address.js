// State that survives a reload. The address holds what is worth sharing: the open run, the search, the filters and the
// order. The history entry holds the reader's place. The browser's storage holds preferences and unsaved answers.

// Browsers ignore a page that rewrites its address more than about ten times a second, as a held arrow key would.
const REWRITE_PAUSE_MS = 120;

class Address {
  onChange = () => {};
  #hash = location.hash;
  #state = history.state;
  #pause = null;
  #isUnwritten = false;

  constructor() {
    addEventListener("popstate", () => {
      [this.#hash, this.#state, this.#isUnwritten] = [location.hash, history.state, false];
      this.onChange();
    });
  }

  get params() {
    return new URLSearchParams(this.#hash.slice(1));
  }

  /** A narrow window shows either the list or the main pane. This is true when it shows the main pane. */
  get reading() {
    return this.#state?.reading ?? ["run", "view", "case"].some((name) => this.params.has(name));
  }

  get place() {
    return this.#state?.place;
  }

  /** The address with these parameters changed. An empty value removes its parameter. */
  with(changes) {
    const params = this.params;
    for (const [name, value] of Object.entries(changes)) value ? params.set(name, value) : params.delete(name);
    return `#${params}`;
  }

  /** With `push`, the browser's Back button undoes the change. */
  go(changes, { push = false, reading = this.reading } = {}) {
    const hash = this.with(changes);
    const isNewEntry = push && (hash !== this.with({}) || (reading !== this.reading && isNarrow()));
    if (isNewEntry) this.#write();
    const isSameRun = (changes.run ?? this.place?.run) === this.place?.run;
    [this.#hash, this.#state] = [hash, { reading, place: isSameRun ? this.place : null }];
    if (isNewEntry) history.pushState(this.#state, "", hash);
    else this.#rewriteSoon();
    this.onChange();
  }

  keepPlace(place) {
    this.#state = { ...this.#state, place };
    this.#rewriteSoon();
  }

  #rewriteSoon() {
    this.#isUnwritten = true;
    if (this.#pause) return;
    this.#write();
    this.#pause = setTimeout(() => {
      this.#pause = null;
      if (this.#isUnwritten) this.#rewriteSoon();
    }, REWRITE_PAUSE_MS);
  }

  #write() {
    if (this.#isUnwritten) history.replaceState(this.#state, "", this.#hash);
    this.#isUnwritten = false;
  }
}

const address = new Address();

/** The parameters that open a run at its top. */
const toRun = (id) => ({ run: id, view: null, turn: null, span: null });

/** A link that changes these parameters. It keeps the others as they are at the moment when it is used. */
function linkTo(changes, className, text) {
  const anchor = Object.assign(el("a", className, text), { href: "#" });
  anchor.onpointerenter = anchor.onfocus = anchor.onclick = () => void (anchor.href = address.with(changes));
  return anchor;
}

const isNarrow = () => !(isShown($("#side")) && isShown($("main")));
const isRunVisible = () => isShown($("#run"));

/** JSON values in `localStorage` or `sessionStorage`. A browser may refuse either, and the page must still work. */
function storedIn(storage) {
  const inMemory = new Map();
  return {
    get(name) {
      try {
        return inMemory.has(name) ? inMemory.get(name) : JSON.parse(window[storage].getItem(`otel-runtree ${name}`));
      } catch {
        return null;
      }
    },
    set(name, value) {
      inMemory.set(name, value);
      try {
        if (value === null) window[storage].removeItem(`otel-runtree ${name}`);
        else window[storage].setItem(`otel-runtree ${name}`, JSON.stringify(value));
      } catch {
        // The value then lasts until the page is closed.
      }
    },
  };
}

const preferences = storedIn("localStorage");
const tabStorage = storedIn("sessionStorage");
