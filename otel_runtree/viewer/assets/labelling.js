const isWriting = () => document.activeElement.matches("textarea");

/** The bar at the foot of the page: it joins the questions to the open run's draft, saves, and follows the queue. */
class Labelling {
  /** The id of the run for which the annotator asked to see others' labels and the scores. */
  revealed = null;
  #id = null;
  #labels = null;
  #draft = new Draft();
  #controls = new Map();
  #active = null;
  #modeControls = [];
  /** True from a save until the next run is shown, so that a hasty key cannot label a run that nobody has seen. */
  #isBusy = false;
  #isWaiting = false;
  #hadFocusInTurn = false;
  #wasWriting = false;
  #isReloading = false;

  constructor({ annotator, questions, leases }, source, { list, open, reload, goToTurn, revealTurn }) {
    Object.assign(this, { annotator, questions, source, list, open, reload, goToTurn, revealTurn });
    this.drafts = new Drafts(annotator);
    /** Null if every annotator gets every run. */
    this.leases = leases ? new Leases(source, () => this.drafts.ownIds) : null;
    this.notice = new ChangeNotice({ goToTurn, revealTurn });
    this.notes = new NoteFields(this.#controls, {
      keyOf: (turn_id) => answerKey({ question: this.#labels.note.name, turn_id }),
      isWanted: (key) => this.#draft.has(key) || (this.#active !== null && key === answerKey(this.#active)),
      addControl: (turn) => this.#addControl(this.#labels.note, turn),
      onWrite: (index) => this.writeNote(index),
    });
    this.fixedOnRun = questions.filter(({ turns }) => !turns).map((question) => this.#addControl(question, null));
    fill(
      $("#run-questions"),
      this.fixedOnRun.map((control) => control.element),
    );
    $("#write-note").onclick = () => this.writeNote(null);
    fill($("#annotator"), annotator);
    $("#save").onclick = () => this.save();
    $("#undo").onclick = () => this.undo();
    $("#skip").onclick = () => this.skip();
    $("#reveal").onclick = () => this.toggleOthers();
    $("#read").onclick = () => this.toggleRead();
    $("#discard").onclick = () => this.#change((draft) => draft.discard());
    $("#left-unsaved").onclick = () => this.open(this.#leftUnsaved[0]);
    document.body.classList.add("labelling");
    addEventListener("beforeunload", (event) => this.drafts.all.length && !this.#isReloading && event.preventDefault());
  }

  get onRun() {
    return [...this.fixedOnRun, ...this.#modeControls];
  }

  /** The drafts outlast a reload, so the browser need not ask before the page reloads itself. */
  allowReload() {
    this.#isReloading = true;
  }

  /** The revision of a run that the annotator has before them, or that their unsaved answers were given on. */
  seenOf(id) {
    return (id === this.#id ? this.#draft : this.drafts.load(id)).seen;
  }

  /** Take the labels that were fetched with `seenOf(id)`. Call it before the turns are drawn, and `refresh` after. */
  setRun(id, labels) {
    const [isAnother, wasFinished] = [id !== this.#id, this.#labels?.finished];
    if (labels) this.#setModes(labels.modes);
    if (isAnother) {
      this.#draft = this.drafts.load(id);
      this.leases?.moveTo(id);
      this.#active = this.onRun[0]?.about ?? null;
      this.#isWaiting = false;
      for (const control of this.onRun) control.resetDigits();
      if (this.revealed !== id) this.revealed = null;
      if (!this.#isBusy && this.#id !== null) this.#say("");
      if (document.activeElement.closest(".question")) $("#turns").focus({ preventScroll: true });
    } else if (labels && this.#active) {
      const turn_id = presentId(this.#active.turn_id, labels);
      this.#active = turn_id === undefined ? null : { ...this.#active, turn_id };
    }
    this.#id = id;
    this.#labels = labels;
    this.#hadFocusInTurn = Boolean(document.activeElement.closest(".turn .question"));
    this.#wasWriting = isWriting();
    if (!labels) return;
    this.#draft.follow(labels, [...this.questions, ...labels.modes, labels.note]);
    // A run that has come back for a new mode opens on that, and not on what has been answered.
    if (isAnother && labels.mine.length) this.#active = this.#openOnRun?.about ?? this.#active;
    this.drafts.keep(id, this.#draft);
    // The open run may itself return to the queue, for its new turns or a new mode. No other may then take its place.
    if (this.#isWaiting && (labels.has_changed || wasFinished) && !labels.finished) {
      this.#isWaiting = false;
      this.#say("");
    }
  }

  /** The controls that go under a turn. */
  forTurn(turn, index) {
    const names = this.#labels ? askedOn(turn.id, this.#labels) : [];
    const asked = this.questions.filter((question) => names.includes(question.name));
    const controls = asked.map((question) => this.#addControl(question, { id: turn.id, index }).element);
    const takesOwnNote = this.#labels && !turn.context && !names.includes(this.#labels.note.name);
    return takesOwnNote ? [...controls, ...this.notes.forTurn(turn.id, index)] : controls;
  }

  /** Open the note on the turn with this index, or on the whole run for null. */
  writeNote(index) {
    if (this.#isBusy || !this.#labels || index === undefined) return;
    this.#active = { question: this.#labels.note.name, turn_id: index === null ? null : this.#labels.seen[index][0] };
    this.refresh();
    this.#goTo(this.#activeControl);
  }

  writeNoteInView() {
    const index = turnInView(this.#activeControl?.turn?.index);
    if (index === undefined) this.#say("No turn in view can take a note.");
    else this.writeNote(index);
  }

  /** What a key does in an empty note on a turn: the arrows move it, so that any turn is in the keyboard's reach. */
  noteAction(key) {
    const [control, by] = [this.#activeControl, { ArrowDown: 1, ArrowUp: -1 }[key]];
    if (!by || !control?.turn || control.question.name !== this.#labels?.note.name || control.field.value) return;
    return () => this.writeNote(this.notes.nextFreeTurn(this.#labels.seen, control.turn.index, by));
  }

  /** After a note the digits answer the run's questions again, unless the note itself waits to be kept or dropped. */
  leaveField() {
    const control = this.#activeControl;
    const isDone = this.notes.has(control) && (control.state.earlier ?? control.state.conflict) == null;
    if (isDone) this.#returnToRunQuestions();
    else document.activeElement.closest(".question").focus();
  }

  answerNoToRemainingModes() {
    const remaining = this.#modeControls.filter(({ state }) => state.value == null);
    if (remaining.length) this.#change((draft) => remaining.forEach(({ about }) => draft.answer(about, "no")));
  }

  refresh() {
    if (!this.#labels) return;
    for (const [key, control] of this.#controls) if (!control.element.isConnected) this.#controls.delete(key);
    this.notes.place(this.#labels.seen);
    const { mine_elsewhere, others } = this.#labels;
    const labels = [...mine_elsewhere.map((label) => ({ ...label, isOwn: true })), ...(others ?? [])];
    const [byKey, active] = [Map.groupBy(labels, answerKey), this.#activeControl];
    for (const [key, control] of this.#controls) {
      const state = this.#draft.stateOf(key);
      control.show(state, byKey.get(key) ?? [], control === active);
      if (control.turn && (state.value ?? state.earlier) != null) this.revealTurn(control.turn.index);
    }
    for (const { turn } of labels) if (turn) this.revealTurn(turn - 1);
    const about = ({ question, turn }) => `${spaced(question)}${turn ? ` on turn ${turn}` : ""}`;
    fill(
      $("#other-labels"),
      others?.length === 0 && el("span", "", "Nobody else has labelled this run."),
      labels.filter((label) => !this.#controls.has(answerKey(label))).map((label) => drawLabel(label, about(label))),
    );
    this.notice.show(this.#labels, this.#draft);
    this.#showStatus();
    this.#showMeaning();
    if (this.#hadFocusInTurn && !document.activeElement.closest(".question")) active?.focus();
    // Without a field, the rest of the annotator's sentence would run as shortcuts.
    const hasLostField = this.#wasWriting && !isWriting();
    this.#hadFocusInTurn = this.#wasWriting = false;
    if (hasLostField) this.writeNote(null);
  }

  /** Where the runs are shared out, nobody labels them all, so the bar shows those that have all their annotators. */
  showProgress({ labelled, complete, runs }) {
    Object.assign($("#progress progress"), { max: runs || 1, value: complete ?? labelled });
    $("#progress span").textContent = this.leases
      ? `${count(complete)} of ${count(runs)} complete · ${count(labelled)} labelled by you`
      : `${count(labelled)} of ${count(runs)} labelled`;
  }

  /** Answer the active question with the option of this digit. After a single choice, the next one gets focus. */
  choose(digit) {
    const control = this.#activeControl;
    const at = control?.positionOf(digit);
    if (this.#isBusy || at === undefined) return;
    if (control.turn) control.element.scrollIntoView({ block: "nearest" });
    // In the tree and the list, Enter has a meaning of its own, but after an answer it should save.
    if (document.activeElement.matches("#tree, #runs")) control.focus();
    control.choose(at);
    const next = !control.turn && control.question.type !== "multiple" && this.onRun[this.onRun.indexOf(control) + 1];
    if (next && !next.field && control.state.value != null) next.focus();
  }

  moveDigits() {
    this.#activeControl?.moveDigits();
  }

  confirmAnswer() {
    this.#activeControl?.confirm();
  }

  dropAnswer() {
    const control = this.#activeControl;
    if (control) this.#change((draft) => draft.drop(control.about));
  }

  /** This stands in for an answer on a run in which there is nothing to mark. */
  toggleRead() {
    this.#change((draft) => (draft.isRead = !draft.isRead));
  }

  /** Go to the next or previous question on a turn. Past the last or the first come the questions on the run. */
  stepThroughTurns(by) {
    const controls = [...this.#controls.values()]
      .filter((control) => control.turn)
      .sort((a, b) => a.turn.index - b.turn.index);
    const at = controls.indexOf(this.#activeControl);
    this.#goTo((at < 0 ? controls.at(by > 0 ? 0 : -1) : controls[at + by]) ?? this.onRun[0]);
  }

  stepThroughRun() {
    this.#goTo(this.onRun[(this.onRun.indexOf(this.#activeControl) + 1) % this.onRun.length]);
  }

  toggleOthers() {
    this.revealed = this.revealed ? null : this.#id;
    this.reload();
  }

  async save() {
    if (this.#isBusy || !this.#labels) return;
    const [id, draft] = [this.#id, this.#draft];
    if (this.#labels.finished && draft.isEmpty) return this.skip();
    if (this.#refuseUnready()) return;
    await this.#whileBusy("Not saved.", async () => {
      this.#say("Saving…");
      const sent = structuredClone({ ...draft });
      const { saved, ...state } = await this.source.save({ id, annotator: this.annotator, ...draft.submission });
      this.showProgress(state);
      if (!saved) {
        await this.reload();
        return this.#refuseUnready() || this.#say("Not saved. Another tab has saved this run.", "problem");
      }
      this.#lastSave = { id, time: saved.time, draft: sent };
      // If no other run opens, the next key must still be a shortcut, and not more of the text that was saved.
      if (isWriting()) this.#returnToRunQuestions();
      draft.reset();
      this.drafts.keep(id, draft);
      if (saved.is_stale) {
        await this.reload();
        return this.#say("Saved for what you read, but the run has changed meanwhile.", "problem");
      }
      this.#say("Saved.", "saved");
      await this.#openNext("Saved.").catch((error) => this.#say(`Saved. ${error.message}`, "saved"));
    });
  }

  /** The answers of the undone save come back as unsaved ones, so that a save that came too early costs no work. */
  async undo() {
    if (this.#isBusy) return;
    if (!this.#lastSave) return this.#say("There is no save to undo.");
    const { id, time, draft } = this.#lastSave;
    await this.#whileBusy("Not undone.", async () => {
      const { undone, ...state } = await this.source.undo({ id, annotator: this.annotator, time });
      this.showProgress(state);
      this.#lastSave = null;
      this.#isWaiting = false;
      if (undone && this.drafts.load(id).isEmpty) {
        this.drafts.keep(id, new Draft(draft));
        // The labels in hand are those from after the save, so nothing is shown or saved until others have come.
        if (id === this.#id) [this.#draft, this.#labels] = [new Draft(draft), null];
      }
      // The reload starts at once, so that it overtakes any load that began before the save was undone.
      await Promise.all([this.open(id), this.reload()]);
      if (undone) this.#say("The last save is undone.", "saved");
      else this.#say("Not undone. This run has been saved again since, in another tab or by grouping its notes.", "problem");
    });
  }

  skip() {
    if (!this.#isBusy) this.#whileBusy("", () => this.#openNext(""));
  }

  /** With an empty queue, a run that arrives opens by itself, unless the annotator has turned to something else. */
  async onRunsChanged() {
    const isIdle = () => this.#isWaiting && !this.#isBusy && this.#draft.isEmpty;
    if (!isIdle() || !isRunVisible()) return;
    const next = await this.source.nextUnlabelled(this.list.query, this.#id).catch(() => null);
    if (!next || !isIdle()) return;
    await this.open(next);
    this.#say("This run has just joined the queue.");
  }

  /** If something must be done before a save, lead the annotator to it and return true. */
  #refuseUnready() {
    const controls = [...this.#controls.values()];
    const open = controls.find(
      ({ question, state }) => state.isUnsettled || (question.required && state.value == null),
    );
    if (open) {
      const { conflict, isUnsettled } = open.state;
      const task =
        conflict != null
          ? "Another tab has saved another answer"
          : isUnsettled
            ? "Answer this again"
            : "Answer this first";
      this.#goTo(open);
      const hint = this.#modeControls.includes(open) && !isUnsettled ? ". The key z answers no to the rest." : "";
      this.#say(`${task}: ${open.prompt}${hint}`, "problem");
    } else if (!this.#draft.isRead) {
      const task = this.#draft.isEmpty ? "Give an answer first" : "Check your answers and give one again";
      this.#say(`${task}, or mark the run as read with x.`, "problem");
    }
    return Boolean(open) || !this.#draft.isRead;
  }

  async #openNext(said) {
    const next = await this.source.nextUnlabelled(this.list.query, this.#id);
    await (next ? this.open(next) : this.reload());
    // The next run may have answers from before it was skipped, which a second Enter must not save.
    if (next === this.#id) this.#draft.isRead = false;
    this.refresh();
    this.#isWaiting = !next;
    const lacking = this.leases ? "needs you" : "is unlabelled";
    const rest = next ? "" : `No other run in the list ${lacking}. New runs will open here as they arrive.`;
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
      onAnswer: (control, value) => this.#change((draft) => draft.answer(control.about, value), control),
      onEdit: (control, value) => this.#change((draft) => draft.edit(control.about, value), control),
      onDrop: (control) => this.#change((draft) => draft.drop(control.about), control),
      onActivate: (control) => {
        this.#active = control.about;
        for (const other of this.#controls.values()) other.element.classList.toggle("active", other === control);
        this.#showMeaning();
      },
    });
    this.#controls.set(control.key, control);
    return control;
  }

  #setModes(modes) {
    const drawn = this.#modeControls.map(({ question }) => question);
    $("#read").hidden = [...this.questions, ...modes].some((question) => question.required);
    if (sameValue(modes, drawn)) return;
    this.#modeControls = modes.map((mode) => this.#addControl(mode, null));
    const none = button("", () => this.answerNoToRemainingModes(), keyHint("z"), " No to the rest");
    const elements = [...this.#modeControls.map(({ element }) => element), modes.length && none];
    keepingFocus(() => fill($("#mode-questions"), elements), $("#turns"));
  }

  /** A mode has room only for its name, so the definition of the marked one stands beneath them all. */
  #showMeaning() {
    fill($("#mode-meaning"), this.#activeControl?.question.definition);
    $("#mode-meaning").hidden = !this.#modeControls.length;
  }

  #returnToRunQuestions() {
    this.#active = (this.#openOnRun ?? this.onRun[0])?.about ?? null;
    $("#turns").focus({ preventScroll: true });
    this.refresh();
  }

  #goTo(control) {
    if (control?.turn) this.goToTurn(control.turn.index, "nearest");
    if (control?.turn) control.element.scrollIntoView({ block: "nearest" });
    control?.focus();
  }

  #change(update, control) {
    if (!this.#isBusy && this.#labels) {
      update(this.#draft);
      this.drafts.keep(this.#id, this.#draft);
      this.#active = control?.about ?? this.#active;
      this.#say("");
    }
    this.refresh();
  }

  #showStatus() {
    const { finished, finished_on, others } = this.#labels;
    const state = !this.#draft.isEmpty ? "unsaved" : finished && !finished_on ? "saved" : "";
    Object.assign($("#label-state"), { className: `flag ${state}`, textContent: state, hidden: !state });
    $("#discard").hidden = this.#draft.isEmpty;
    $("#undo").disabled = !this.#lastSave;
    $("#reveal").setAttribute("aria-pressed", Boolean(others));
    $("#read").setAttribute("aria-pressed", this.#draft.isRead);
    const left = this.#leftUnsaved.length;
    Object.assign($("#left-unsaved"), {
      textContent: `Unsaved answers on ${plural(left, "other run")}`,
      hidden: !left,
    });
    const names = [...new Set(this.drafts.all.map((run) => run.annotator))].filter((name) => name !== this.annotator);
    fill($("#others-unsaved"), names.length && `This tab holds unsaved answers by ${names.join(", ")}.`);
  }

  get #activeControl() {
    return this.#active ? this.#controls.get(answerKey(this.#active)) : undefined;
  }

  /** The first question on the run that must still be answered. */
  get #openOnRun() {
    return this.onRun.find(({ question, key }) => question.required && this.#draft.stateOf(key).value == null);
  }

  get #leftUnsaved() {
    return this.drafts.ownIds.filter((id) => id !== this.#id);
  }

  /** The run, the time and the draft of this tab's last save, or null once that is undone. */
  get #lastSave() {
    return tabStorage.get(`last save of ${this.annotator}`);
  }

  set #lastSave(save) {
    tabStorage.set(`last save of ${this.annotator}`, save);
  }

  #say(message, className = "") {
    fill($("#label-message"), message);
    $("#label-message").className = className;
  }
}
