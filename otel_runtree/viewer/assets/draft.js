// Unsaved answers, and what becomes of them when the run is revised or another tab saves.

const answerKey = ({ question, turn_id }) => JSON.stringify([question, turn_id ?? null]);
const sameValue = (a, b) => JSON.stringify(a ?? null) === JSON.stringify(b ?? null);

const optionsOf = ({ type, size, options }) =>
  type === "scale" ? Array.from({ length: size }, (_, at) => at + 1) : options;

/** Whether a value answers the question. An earlier answer may not, once the question has been edited. */
function fits(question, value) {
  if (question.type === "text") return typeof value === "string";
  if (Array.isArray(value) !== (question.type === "multiple")) return false;
  return [value].flat().every((option) => optionsOf(question).includes(option));
}

/** The saved ticks, with those that differ between `was` and `value` changed. The server merges in the same way. */
function mergedTicks({ options }, { value, was }, saved) {
  const [mine, before, now] = [value, was, saved].map((ticks) => new Set([ticks].flat()));
  const ticked = options.filter((option) => (mine.has(option) === before.has(option) ? now : mine).has(option));
  return ticked.length ? ticked : null;
}

/** An annotator's work on one run since they last saved it. The public fields are what the tab stores. */
class Draft {
  /** The revision whose turn ids the other fields use. Every answer that is not outdated was given on its words. */
  seen = null;
  /**
   * Each is `{question, turn_id, value, was, mode_id, isOutdated}`. `was` is the saved value that it changes, and
   * `mode_id` names the failure mode that it answers, since a merged mode may keep the name of one of its parts.
   */
  answers = {};
  /** True once the annotator has answered, or marked the run as read, since its conversation last changed. */
  isRead = false;
  hasChanged = false;
  /** The ids of the turns that revisions have added or reworded. */
  unread = [];
  /** How many answers went with their turn or their question. */
  lost = 0;
  /** How many answers were to a mode that has been merged or deleted. */
  lostWithMode = 0;
  /** The ids of the modes that were asked when the draft last followed the labels. */
  askedModes = [];
  /** True if a text on a turn that is gone has been added to the note on the run. */
  hasMovedText = false;
  #modeIds = new Map();
  #questions = new Map();
  #saved = new Map();
  #outdated = new Map();
  #fromGrouping = [];

  constructor(stored) {
    Object.assign(this, stored);
  }

  get isEmpty() {
    return Object.keys(this.answers).length === 0;
  }

  /** Take the labels with which the server answered a request that named this draft's `seen`. */
  follow(labels, questions) {
    const byKey = (answers) => new Map(answers.map((answer) => [answerKey(answer), answer.value]));
    [this.#saved, this.#outdated] = [byKey(labels.mine), byKey(labels.outdated)];
    this.#questions = new Map(questions.map((question) => [question.name, question]));
    this.#modeIds = new Map(Object.entries(labels.mode_ids));
    this.#fromGrouping = labels.from_grouping;
    const modeNames = new Map([...this.#modeIds].map(([name, id]) => [id, name]));
    const { revision, note } = labels;
    const [unread, hasChanged] = [new Set(revision?.unread), Boolean(revision && !revision.is_same)];
    const [earlier, textsWithoutTurn] = [Object.values(this.answers), []];
    const lostWithModeBefore = this.lostWithMode;
    this.answers = {};
    for (const answer of earlier) {
      const name = modeNames.get(answer.mode_id) ?? answer.question;
      if (answer.mode_id !== this.#modeIds.get(name)) {
        this.lostWithMode += 1;
        this.isRead = false;
        continue;
      }
      const [question, turn_id] = [this.#questions.get(name), presentId(answer.turn_id, labels)];
      const isPutThere = turn_id === null ? question && !question.turns : askedOn(turn_id, labels).includes(name);
      const isAsked = name === note.name ? turn_id !== undefined : isPutThere;
      if (!isAsked) {
        if (turn_id === undefined && question?.type === "text" && answer.value) textsWithoutTurn.push(answer.value);
        else this.lost += 1;
        continue;
      }
      const isOvertaken = answer.isOutdated || (turn_id === null ? hasChanged : unread.has(turn_id));
      this.#put({
        ...answer,
        question: name,
        turn_id,
        isOutdated: answer.value !== null && (isOvertaken || !fits(question, answer.value)),
      });
    }
    if (this.lostWithMode > lostWithModeBefore) this.#clearNewModes();
    this.askedModes = [...modeNames.keys()];
    if (textsWithoutTurn.length) this.#addToRunNote(note, textsWithoutTurn);
    this.unread = [...new Set([...this.unread.flatMap((id) => presentId(id, labels) ?? []), ...unread])];
    this.seen = labels.seen;
    if (hasChanged) Object.assign(this, { hasChanged, isRead: false });
  }

  /**
   * What a question shows. `earlier` is an answer that no longer counts, and `conflict` one that another tab has saved.
   * `isUnsettled` is true if the annotator must keep or drop their unsaved answer before they can save.
   */
  stateOf(key) {
    const [answer, saved] = [this.answers[key], this.#saved.get(key) ?? null];
    if (!answer) return { value: saved, earlier: this.#outdated.get(key) };
    if (answer.isOutdated) return { value: saved, earlier: answer.value, isUnsettled: true };
    const question = this.#questions.get(answer.question);
    if (question.type === "multiple") return { value: mergedTicks(question, answer, saved) };
    const isConflict = saved !== null && !sameValue(saved, answer.was);
    return isConflict ? { value: answer.value, conflict: saved, isUnsettled: true } : { value: answer.value };
  }

  /** Whether there is any answer to show, saved or not. */
  has(key) {
    return key in this.answers || this.#saved.has(key) || this.#outdated.has(key);
  }

  answer({ question, turn_id }, value) {
    this.#put({ question, turn_id, value, was: this.#saved.get(answerKey({ question, turn_id })) ?? null });
    this.isRead = true;
  }

  /** Change a text that is being typed. Its writer may not have noticed a conflict, so that stays. */
  edit(about, value) {
    const answer = this.answers[answerKey(about)];
    this.answer(about, value);
    if (answer && !answer.isOutdated) this.#put({ ...about, value, was: answer.was });
  }

  /** Drop the unsaved answer. Without one, withdraw the saved answer if that is outdated. */
  drop(about) {
    const key = answerKey(about);
    if (key in this.answers) delete this.answers[key];
    else if (this.#outdated.has(key)) this.answer(about, null);
  }

  discard() {
    Object.assign(this, { answers: {}, isRead: false, lost: 0, lostWithMode: 0, hasMovedText: false });
  }

  /** Start afresh on the same revision, once the answers are saved. */
  reset() {
    Object.assign(this, new Draft({ seen: this.seen, askedModes: this.askedModes }));
  }

  /** Only the changes are sent, each with the value that it replaces, so that two tabs do not undo each other's work. */
  get submission() {
    const answers = Object.entries(this.answers).map(([key, { question, turn_id, mode_id }]) => ({
      question,
      turn_id,
      mode_id,
      value: this.stateOf(key).value,
      was: this.#saved.get(key) ?? null,
    }));
    return { answers, seen: this.seen };
  }

  /** A merged mode's saved answer comes from those that the dropped answers were to change, so it is asked again. */
  #clearNewModes() {
    for (const [question, id] of this.#modeIds) {
      const was = this.#saved.get(answerKey({ question }));
      if (was && !this.askedModes.includes(id)) this.#put({ question, turn_id: null, value: null, was });
    }
  }

  /** The texts were about other words, so their writer must go on with the note, keep it or drop it before a save. */
  #addToRunNote(note, texts) {
    const about = { question: note.name, turn_id: null };
    const { value, earlier } = this.stateOf(answerKey(about));
    const joined = [earlier ?? value, ...texts].filter(Boolean).join("\n");
    this.#put({ ...about, value: joined, was: this.#saved.get(answerKey(about)) ?? null, isOutdated: true });
    this.hasMovedText = true;
  }

  /**
   * An answer that is the saved one is no change. But a null does withdraw an outdated one, and a yes that grouping
   * gave becomes the annotator's own, which outlasts its note.
   */
  #put(answer) {
    const key = answerKey(answer);
    const isSaved = sameValue(answer.value, this.#saved.get(key)) && !this.#outdated.has(key);
    if (isSaved && !this.#fromGrouping.includes(answer.question)) delete this.answers[key];
    else this.answers[key] = { ...answer, mode_id: this.#modeIds.get(answer.question) };
  }
}

const askedOn = (turnId, { asked }) => (Object.hasOwn(asked, turnId) ? asked[turnId] : []);

/** The id that a turn has in the labels' revision, or undefined if it is gone. Null stands for the whole run. */
function presentId(turnId, { revision }) {
  if (turnId === null || !revision) return turnId;
  return Object.hasOwn(revision.ids, turnId) ? revision.ids[turnId] : undefined;
}

/** The drafts in this tab. They outlast a reload, and each annotator has their own. */
class Drafts {
  constructor(annotator) {
    this.annotator = annotator;
  }

  /** The `{annotator, id}` of each run with unsaved answers, with the one that was left longest ago first. */
  get all() {
    return tabStorage.get("drafts") ?? [];
  }

  get ownIds() {
    return this.all.filter(({ annotator }) => annotator === this.annotator).map(({ id }) => id);
  }

  load(id) {
    return new Draft(structuredClone(tabStorage.get(this.#name(id))));
  }

  keep(id, draft) {
    const { annotator } = this;
    const others = this.all.filter((run) => run.annotator !== annotator || run.id !== id);
    tabStorage.set(this.#name(id), draft.isEmpty ? null : { ...draft });
    tabStorage.set("drafts", draft.isEmpty ? others : [...others, { annotator, id }]);
  }

  #name(id) {
    return `draft of ${JSON.stringify([this.annotator, id])}`;
  }
}
