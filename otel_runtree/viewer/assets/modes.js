// The page on which notes are grouped into failure modes. `viewer/notes.py` describes what it gets and sends.

const UNGROUPED = "not grouped";
const WHY_NO_YES = {
  changed: "the run has changed since the note",
  unread: "you have not labelled the run as it is now",
};
const noteKey = ({ id }) => JSON.stringify([id.store, id.annotator, id.item_id, id.question, id.turn_id]);

/** The form in which a mode is made, edited, merged or deleted. */
class ModeDialog {
  /** `send(edit)` stores an edit, and rejects with a message for the annotator. */
  constructor(send) {
    this.send = send;
    $("#mode-cancel").onclick = () => $("#mode-dialog").close();
  }

  /** `note` is the one that the mode starts with, if any. */
  create(note) {
    const about = note ? ["It starts with the note ", el("q", "", el("bdi", "", note.text))] : [];
    this.#open("New mode", "Create", about, {}, { action: "create", notes: note ? [note.id] : [] });
  }

  edit(mode) {
    const edit = { action: "edit", name: mode.name, was: [mode.title, mode.definition] };
    this.#open("Edit mode", "Save", ["Its answers stay. If it now means something else, make a new mode."], mode, edit);
  }

  merge(mode, others) {
    const boxes = others.map(({ name }) => withAttributes(el("input"), { type: "checkbox", value: name }));
    const about = [
      ...others.map(({ title }, at) => el("label", "other-mode", boxes[at], el("bdi", "", title))),
      "A run gets yes if any part has it, and no if all do. Any other is asked again. This cannot be undone.",
    ];
    const names = () => [mode.name, ...boxes.filter((box) => box.checked).map((box) => box.value)];
    this.#open(`Merge ${mode.title} with`, "Merge", about, mode, { action: "merge" }, () => ({ names: names() }));
  }

  delete(mode) {
    const about = [`People have answered it on ${plural(mode.answered, "run")}. All its answers go, and its notes stay.`];
    this.#open(`Delete ${mode.title}?`, "Delete", about, null, { action: "delete", name: mode.name });
  }

  /** `wording` has the title and the definition to start from, or is null if the edit takes none. */
  #open(heading, verb, about, wording, edit, chosen = () => ({})) {
    const [title, definition] = [$("#mode-title"), $("#mode-definition")];
    fill($("#mode-dialog h2"), heading);
    fill($("#mode-about"), about);
    fill($("#mode-submit"), verb);
    fill($("#mode-problem"));
    $("#mode-wording").hidden = $("#mode-wording").disabled = !wording;
    [title.value, definition.value] = [wording?.title ?? "", wording?.definition ?? ""];
    $("#mode-dialog form").onsubmit = async (event) => {
      event.preventDefault();
      $("#mode-submit").disabled = true;
      try {
        await this.send({ ...edit, ...chosen(), ...(wording && { title: title.value, definition: definition.value }) });
        $("#mode-dialog").close();
      } catch (error) {
        fill($("#mode-problem"), error.message);
      } finally {
        $("#mode-submit").disabled = false;
      }
    };
    $("#mode-dialog").showModal();
  }
}

class ModesPage {
  #notes = [];
  #modes = [];
  #listed = [];
  /** The key of the note that the keys act on. */
  #current = null;
  /** Notes that were grouped or ungrouped under this filter stay listed, so that a slip can be put right. */
  #edited = new Set();
  #firstWithDigit = 0;
  #drawn = "";
  #page = null;
  /** Judges' notes could sway the annotator, so they are hidden until asked for. */
  #showsJudges = false;
  #loads = 0;
  #sending = Promise.resolve();

  constructor(annotator, source, open) {
    Object.assign(this, { annotator, source, open, dialog: new ModeDialog((edit) => this.#send(() => edit)) });
    $("#new-mode").onclick = () => this.dialog.create();
    $("#judges-notes").onclick = () => this.#toggleJudges();
    $("#note-filter").onchange = $("#note-search").oninput = () => {
      this.#edited.clear();
      this.#drawNotes();
    };
  }

  async load() {
    const number = ++this.#loads;
    const page = await this.source.notes().catch((error) => this.#say(error.message, "problem"));
    if (page && number === this.#loads) this.#show(page);
  }

  /** What a key does on this page, or undefined if it keeps its usual meaning. */
  actionOf({ key, target, repeat }, digit) {
    const toNotes = () => $("#note-list").focus();
    if (target.matches("#note-search")) return ["Enter", "Escape", "ArrowDown"].includes(key) ? toNotes : undefined;
    if (target.matches("input, select") || target.closest("#side")) return undefined;
    if (digit === "0") return () => this.#moveDigits();
    if (digit) return () => repeat || this.#toggle(this.#modes[this.#firstWithDigit + Number(digit) - 1]);
    const step = { j: 1, ArrowDown: 1, k: -1, ArrowUp: -1, Home: -Infinity, End: Infinity }[key];
    if (step) return () => this.#step(step);
    if (key === "Enter" && !target.matches("button, a")) return () => this.#note && this.open(placeOf(this.#note));
    const others = {
      a: () => this.#toggleJudges(),
      n: () => this.dialog.create(this.#note),
      f: () => this.#filter($("#note-filter").value === UNGROUPED ? "" : UNGROUPED),
      "/": () => $("#note-search").select(),
    };
    return Object.hasOwn(others, key) ? others[key] : undefined;
  }

  get #note() {
    return this.#listed.find((note) => noteKey(note) === this.#current);
  }

  #step(by) {
    const at = Math.max(0, Math.min(this.#listed.indexOf(this.#note) + by, this.#listed.length - 1));
    if (this.#listed[at]) this.#choose(this.#listed[at]);
    $("#note-list .current")?.scrollIntoView({ block: "nearest" });
  }

  /** Only the two rows that change are drawn again, since there may be hundreds. */
  #choose(note) {
    const before = this.#note;
    this.#current = noteKey(note);
    for (const changed of new Set([before, note].filter(Boolean))) {
      $("#note-list").children[this.#listed.indexOf(changed)].replaceWith(this.#drawNote(changed));
    }
    $("#note-list").focus({ preventScroll: true });
  }

  #filter(value) {
    $("#note-filter").value = value;
    $("#note-filter").onchange();
  }

  #toggleJudges() {
    this.#showsJudges = !this.#showsJudges;
    $("#judges-notes").setAttribute("aria-pressed", this.#showsJudges);
    if (this.#page) this.#show(this.#page);
    $("#note-list").focus({ preventScroll: true });
  }

  #moveDigits() {
    this.#firstWithDigit = this.#firstWithDigit + DIGITS < this.#modes.length ? this.#firstWithDigit + DIGITS : 0;
    this.#draw();
  }

  #toggle(mode) {
    const key = this.#note && this.#current;
    if (!key || !mode) return;
    this.#edited.add(key);
    this.#send(() => {
      const note = this.#notes.find((other) => noteKey(other) === key);
      return note && { action: note.modes.includes(mode.name) ? "ungroup" : "group", name: mode.name, notes: [note.id] };
    }).catch((error) => this.#say(`Not saved. ${error.message}`, "problem"));
  }

  /** Edits go one at a time, and `editOf()` is called only once the one before is stored, so that fast keys all count. */
  #send(editOf) {
    const sent = this.#sending.then(async () => {
      const edit = editOf();
      if (!edit) return;
      this.#say("Saving…");
      const { page, no_yes } = await this.source.editModes({ annotator: this.annotator, ...edit });
      this.#loads += 1;
      this.#show(page);
      const why = WHY_NO_YES[no_yes[0]];
      if (why) this.#say(`Grouped, but no yes is stored: ${why}. Answer the mode on the run.`, "problem");
      else this.#say("Saved.", "saved");
    });
    this.#sending = sent.catch(() => this.#say(""));
    return sent;
  }

  #show(page) {
    const drawn = JSON.stringify([page, this.#showsJudges]);
    if (drawn === this.#drawn) return;
    [this.#drawn, this.#page, this.#modes] = [drawn, page, page.modes];
    this.#notes = page.notes.filter((note) => this.#showsJudges || !note.is_judge);
    $("#judges-notes").hidden = !page.notes.some((note) => note.is_judge);
    if (this.#firstWithDigit >= this.#modes.length) this.#firstWithDigit = 0;
    const chosen = $("#note-filter").value;
    const options = [
      ["", "All notes"],
      [UNGROUPED, "Not grouped"],
      ...this.#modes.map(({ name, title }) => [name, title]),
    ];
    fill(
      $("#note-filter"),
      options.map(([value, text]) => Object.assign(el("option", "", text), { value, selected: value === chosen })),
    );
    const ungrouped = this.#notes.filter((note) => !note.modes.length).length;
    fill($("#note-totals"), `${plural(this.#notes.length, "note")}, ${count(ungrouped)} not grouped`);
    this.#draw();
  }

  #draw() {
    const hint = "A mode is one kind of failure. Choose a note and press n to start one from it.";
    const cards = this.#modes.map((mode) => this.#drawMode(mode));
    keepingFocus(() => fill($("#mode-list"), cards.length ? cards : el("p", "empty", hint)), $("#note-list"));
    this.#drawNotes();
  }

  #drawNotes() {
    const [wanted, words] = [$("#note-filter").value, wordsOf({ q: $("#note-search").value })];
    const isWanted = ({ modes }) => !wanted || (wanted === UNGROUPED ? !modes.length : modes.includes(wanted));
    const hasWords = ({ text }) => words.every((word) => foldText(text).includes(word));
    this.#listed = this.#notes.filter((note) => (isWanted(note) || this.#edited.has(noteKey(note))) && hasWords(note));
    if (!this.#note && this.#listed.length) this.#current = noteKey(this.#listed[0]);
    const none = this.#notes.length ? "No note matches." : "No notes yet. On a run, press w to write one.";
    const rows = this.#listed.map((note) => this.#drawNote(note));
    keepingFocus(() => fill($("#note-list"), rows.length ? rows : el("p", "empty", none)), $("#note-list"));
  }

  #drawNote(note) {
    const isCurrent = noteKey(note) === this.#current;
    const toggle = (mode) =>
      withAttributes(
        button("option", () => this.#toggle(mode), this.#digitOf(mode), el("bdi", "", mode.title)),
        { role: "checkbox", "aria-checked": note.modes.includes(mode.name), tabindex: -1, title: mode.definition },
      );
    const modes = isCurrent
      ? [...this.#modes.map(toggle), button("option", () => this.dialog.create(note), keyHint("n"), "New mode")]
      : this.#modes.filter(({ name }) => note.modes.includes(name)).map(({ title }) => el("bdi", "chip", title));
    const link = linkTo(placeOf(note), "clip", `${note.turn ? `Turn ${note.turn} of ` : ""}${note.task || note.run}`);
    const row = el(
      "div",
      isCurrent ? "listed-note current" : "listed-note",
      withAttributes(el("p", "", note.text), { dir: "auto" }),
      el(
        "div",
        "source",
        el("bdi", note.is_judge ? "flag score" : "flag quiet", note.id.annotator, note.is_judge && " (judge)"),
        note.stale && withTitle(el("span", "flag stale", "stale"), "The run has changed since this note was written"),
        withAttributes(link, { tabindex: -1 }),
        note.turn_text && el("q", "clip", note.turn_text),
      ),
      modes.length && el("div", "options", ...modes),
    );
    row.onclick = ({ target }) => isCurrent || target.closest("a") || this.#choose(note);
    return withAttributes(row, { role: "listitem", "aria-current": isCurrent });
  }

  #drawMode(mode) {
    const others = this.#modes.filter((other) => other !== mode);
    const notes = this.#notes.filter((note) => note.modes.includes(mode.name)).length;
    const action = (verb, onClick) =>
      withAttributes(button("plain", onClick, verb), { "aria-label": `${verb} ${mode.title}` });
    return el(
      "section",
      "mode",
      el("h3", "", this.#digitOf(mode), el("bdi", "", mode.title), el("span", "runs", plural(mode.runs, "run"))),
      withAttributes(el("p", "", mode.definition), { dir: "auto" }),
      el("div", "source", withTitle(el("code", "clip", mode.name), "Its name in commands"), `${count(mode.answered)} answered`),
      el(
        "div",
        "source",
        button("plain", () => this.#filter(mode.name), plural(notes, "note")),
        action("Edit", () => this.dialog.edit(mode)),
        others.length && action("Merge", () => this.dialog.merge(mode, others)),
        action("Delete", () => this.dialog.delete(mode)),
      ),
    );
  }

  #digitOf(mode) {
    const digit = this.#modes.indexOf(mode) - this.#firstWithDigit + 1;
    return digit >= 1 && digit <= DIGITS && keyHint(`${digit}`);
  }

  #say(message, className = "") {
    fill($("#modes-message"), message);
    $("#modes-message").className = className;
  }
}

/** The parameters of the address that open a note's run at its turn. */
const placeOf = ({ run, turn }) => ({ ...toRun(run), turn });
