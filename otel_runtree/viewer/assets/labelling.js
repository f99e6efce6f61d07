const drafts = storedIn("sessionStorage");

const controlKey = (question, turnId) => JSON.stringify([question, turnId ?? null]);
const sameValue = (a, b) => JSON.stringify(a ?? null) === JSON.stringify(b ?? null);

/** One question, on the run or on one turn: its controls, and beneath them what other people answered. */
class QuestionControl {
  constructor(question, turn, { onChange, onActivate }) {
    Object.assign(this, {
      question,
      turn,
      onChange,
      key: controlKey(question.name, turn?.id),
      others: el("div", "others"),
    });
    const isScale = question.type === "scale";
    this.options = isScale ? Array.from({ length: question.size }, (_, at) => at + 1) : question.options;
    const role = question.type === "multiple" ? "checkbox" : "radio";
    this.buttons = this.options.map((option, at) => {
      const digit = !isScale && at < 9 && withAttributes(el("kbd", "", `${at + 1}`), { "aria-hidden": true });
      return withAttributes(
        button("option", () => this.choose(at), digit, spaced(`${option}`)),
        { role, tabindex: -1 },
      );
    });
    const prompt = question.prompt || spaced(question.name);
    if (question.type === "text") {
      this.field = withAttributes(el("textarea"), { rows: 1, dir: "auto", "aria-label": prompt });
      this.field.oninput = () => onChange(this, this.field.value || null);
    }
    const end = (name) => name && el("span", "end", name);
    const inputs = el("div", "options", end(question.low), ...this.buttons, end(question.high), this.field);
    this.element = withAttributes(el("div", "question", el("span", "prompt", prompt), inputs, this.others), {
      role: role === "radio" && !this.field ? "radiogroup" : "group",
      "aria-label": prompt,
      "data-question": question.name,
      tabindex: turn || this.field ? -1 : 0,
    });
    this.element.addEventListener("focusin", () => onActivate(this));
  }

  /** Choosing a ticked option takes it back. A required answer can only be changed, so a double press keeps it. */
  choose(at) {
    const option = this.options[at];
    if (option === undefined) return;
    if (this.question.type !== "multiple") {
      return this.onChange(this, option === this.value && !this.question.required ? null : option);
    }
    const ticked = this.options.filter((candidate) => this.#has(candidate) !== (candidate === option));
    this.onChange(this, ticked.length ? ticked : null);
  }

  focus() {
    (this.field ?? this.element).focus({ preventScroll: Boolean(this.turn) });
  }

  show(value, others, isActive) {
    this.value = value;
    this.buttons.forEach((element, at) => element.setAttribute("aria-checked", this.#has(this.options[at])));
    if (this.field && this.field.value !== (value ?? "")) this.field.value = value ?? "";
    this.element.classList.toggle("active", isActive);
    if (others.length || this.others.firstChild)
      fill(
        this.others,
        others.map((label) => drawOther(label)),
      );
  }

  #has(option) {
    return [this.value].flat().includes(option);
  }
}

function drawOther({ annotator, value, comment }, about) {
  const label = el("span", "flag quiet", el("bdi", "", annotator), ": ", el("b", "", spaced(`${value}`)));
  return el("span", "note", about, label, comment && el("q", "", el("bdi", "", comment)));
}

/** The questions, the annotator's unsaved answers, and the queue. */
class Labelling {
  /** The id of the run for which the annotator asked to see others' labels and the scores. */
  revealed = null;
  #id = null;
  #labels = null;
  #saved = new Map();
  #controls = new Map();
  #active = null;
  /** True from a save until the next run is shown, so that a hasty key cannot label a run that nobody has seen. */
  #isBusy = false;
  #isWaiting = false;
  #hadFocusInTurn = false;

  constructor({ annotator, questions }, source, { list, open, reload, goToTurn, revealTurn }) {
    Object.assign(this, { annotator, questions, source, list, open, reload, goToTurn, revealTurn });
    this.onRun = questions.filter((question) => !question.turns).map((question) => this.#addControl(question, null));
    fill(
      $("#questions"),
      this.onRun.map((control) => control.element),
    );
    $("#annotator").textContent = annotator;
    $("#save").onclick = () => this.save();
    $("#skip").onclick = () => this.skip();
    $("#reveal").onclick = () => this.toggleOthers();
    document.body.classList.add("labelling");
    addEventListener("beforeunload", (event) => this.#hasDraft && event.preventDefault());
  }

  /** Take a run's stored labels. Call it before the turns are drawn, and `refresh` afterwards. */
  setRun(id, labels) {
    if (id !== this.#id) {
      this.#active = this.onRun[0]?.key ?? null;
      this.#isWaiting = false;
      if (this.revealed !== id) this.revealed = null;
      if (!this.#isBusy) this.#say("");
      if (document.activeElement.closest(".question")) $("#turns").focus({ preventScroll: true });
    }
    this.#id = id;
    this.#labels = labels;
    this.#saved = new Map(labels?.mine.map(({ question, turn_id, value }) => [controlKey(question, turn_id), value]));
    this.#hadFocusInTurn = Boolean(document.activeElement.closest(".turn .question"));
  }

  /** The controls that go under a turn. */
  forTurn(turn, index) {
    const names = Object.hasOwn(this.#labels.asked, turn.id) ? this.#labels.asked[turn.id] : [];
    const asked = this.questions.filter((question) => names.includes(question.name));
    return asked.map((question) => this.#addControl(question, { id: turn.id, index }).element);
  }

  refresh() {
    if (!this.#labels) return;
    for (const [key, control] of this.#controls) if (!control.element.isConnected) this.#controls.delete(key);
    const others = Map.groupBy(this.#labels.others ?? [], ({ question, turn_id }) => controlKey(question, turn_id));
    const draft = this.#draft;
    for (const [key, control] of this.#controls) {
      control.show(key in draft ? draft[key] : this.#saved.get(key), others.get(key) ?? [], key === this.#active);
      if (control.turn && control.value != null) this.revealTurn(control.turn.index);
    }
    for (const { turn } of this.#labels.others ?? []) if (turn) this.revealTurn(turn - 1);
    const unasked = [...others].flatMap(([key, labels]) => (this.#controls.has(key) ? [] : labels));
    const about = ({ question, turn }) => `${spaced(question)}${turn ? ` on turn ${turn}` : ""}`;
    const isEmpty = this.#labels.others?.length === 0 && el("span", "", "Nobody else has labelled this run.");
    fill(
      $("#other-labels"),
      isEmpty,
      unasked.map((label) => drawOther(label, about(label))),
    );
    $("#reveal").setAttribute("aria-pressed", Boolean(this.#labels.others));
    const state = this.#hasDraft ? "unsaved" : this.#labels.finished ? "saved" : "";
    Object.assign($("#label-state"), { className: `flag ${state}`, textContent: state, hidden: !state });
    if (this.#hadFocusInTurn && !document.activeElement.closest(".question")) this.#controls.get(this.#active)?.focus();
    this.#hadFocusInTurn = false;
  }

  showProgress({ labelled, runs }) {
    Object.assign($("#progress progress"), { max: runs || 1, value: labelled });
    $("#progress span").textContent = `${count(labelled)} of ${count(runs)} labelled`;
  }

  /** Answer the active question with its option at this position. After a single choice, the next one gets focus. */
  choose(at) {
    const control = this.#controls.get(this.#active);
    if (this.#isBusy || control?.options[at] === undefined) return;
    if (control.turn) control.element.scrollIntoView({ block: "nearest" });
    control.choose(at);
    const next = !control.turn && control.question.type !== "multiple" && this.onRun[this.onRun.indexOf(control) + 1];
    if (next && !next.field && control.value != null) next.focus();
  }

  /** Go to the next or previous question on a turn. Past the last or the first come the questions on the run. */
  stepThroughTurns(by) {
    const controls = [...this.#controls.values()]
      .filter((control) => control.turn)
      .sort((a, b) => a.turn.index - b.turn.index);
    const at = controls.findIndex((control) => control.key === this.#active);
    const control = (at < 0 ? controls.at(by > 0 ? 0 : -1) : controls[at + by]) ?? this.onRun[0];
    if (control?.turn) this.goToTurn(control.turn.index);
    if (control?.turn) control.element.scrollIntoView({ block: "nearest" });
    control?.focus();
  }

  stepThroughRun() {
    const at = this.onRun.findIndex((control) => control.key === this.#active);
    this.onRun[(at + 1) % this.onRun.length]?.focus();
  }

  toggleOthers() {
    this.revealed = this.revealed ? null : this.#id;
    this.reload();
  }

  async save() {
    if (this.#isBusy || !this.#labels) return;
    const unanswered = this.onRun.find((control) => control.question.required && control.value == null);
    if (unanswered) {
      unanswered.focus();
      return this.#say(`Answer this first: ${unanswered.element.ariaLabel}`, "problem");
    }
    const [id, draft] = [this.#id, this.#draft];
    // A revision may have taken away a turn that had an unsaved answer.
    const controls = Object.keys(draft).flatMap((key) => this.#controls.get(key) ?? []);
    const gone = Object.keys(draft).length - controls.length;
    const answers = controls.map(({ key, question, turn }) => ({
      question: question.name,
      turn_id: turn?.id,
      value: draft[key],
    }));
    await this.#whileBusy("Not saved.", async () => {
      this.#say("Saving…");
      this.showProgress(await this.source.save({ id, annotator: this.annotator, answers }));
      drafts.set(this.#draftName(id), null);
      const saved = gone ? `Saved, without ${plural(gone, "answer")} on turns that a revision removed.` : "Saved.";
      this.#say(saved, "saved");
      await this.#openNext(saved).catch((error) => this.#say(`${saved} ${error.message}`, "saved"));
    });
  }

  skip() {
    if (!this.#isBusy) this.#whileBusy("", () => this.#openNext(""));
  }

  /** With an empty queue, a run that arrives opens by itself, unless the annotator has turned to something else. */
  async onRunsChanged() {
    if (!this.#isWaiting || this.#isBusy || this.#hasDraft || !isRunVisible()) return;
    const next = await this.source.nextUnlabelled(this.list.query, this.#id).catch(() => null);
    if (!next || !this.#isWaiting || this.#isBusy || this.#hasDraft) return;
    await this.open(next);
    this.#say("A new run has arrived.");
  }

  async #openNext(said) {
    const next = await this.source.nextUnlabelled(this.list.query, this.#id);
    await (next ? this.open(next) : this.reload());
    this.#isWaiting = !next;
    const rest = next ? "" : "No other run in the list is unlabelled. New runs will open here as they arrive.";
    this.#say(`${said} ${rest}`.trim(), said && "saved");
  }

  async #whileBusy(failure, work) {
    $("#label-bar").ariaBusy = this.#isBusy = true;
    try {
      await work();
    } catch (error) {
      this.#say(`${failure} ${error.message}`.trim(), "problem");
    } finally {
      $("#label-bar").ariaBusy = this.#isBusy = false;
    }
  }

  #addControl(question, turn) {
    const control = new QuestionControl(question, turn, {
      onChange: (control, value) => this.#change(control.key, value),
      onActivate: ({ key }) => {
        this.#active = key;
        for (const other of this.#controls.values()) other.element.classList.toggle("active", other.key === key);
      },
    });
    this.#controls.set(control.key, control);
    return control;
  }

  #change(key, value) {
    if (!this.#isBusy) {
      const draft = { ...this.#draft, [key]: value };
      if (sameValue(value, this.#saved.get(key))) delete draft[key];
      drafts.set(this.#draftName(this.#id), Object.keys(draft).length ? draft : null);
      this.#active = key;
      this.#say("");
    }
    this.refresh();
  }

  #draftName(id) {
    return `draft ${JSON.stringify([this.annotator, id])}`;
  }

  /** The answers that differ from the stored ones. Only these are sent, so two tabs do not undo each other's work. */
  get #draft() {
    return drafts.get(this.#draftName(this.#id)) ?? {};
  }

  get #hasDraft() {
    return Object.keys(this.#draft).length > 0;
  }

  #say(message, className = "") {
    Object.assign($("#label-message"), { textContent: message, className });
  }
}
