// The keys 1 to 9 reach this many options at a time, and 0 moves them on to the next ones.
const DIGITS = 9;

const keyHint = (key) => withAttributes(el("kbd", "", key), { "aria-hidden": true });

/** One question, on the run or on one turn: its controls, and beneath them the answers that are not the present one. */
class QuestionControl {
  /** As `Draft.stateOf` gives it. */
  state = { value: null };
  #firstWithDigit = 0;
  #drawn = "";

  /** `onAnswer` and `onEdit` get the control and its new value, and `onDrop` and `onActivate` only the control. */
  constructor(question, turn, { onAnswer, onEdit, onDrop, onActivate }) {
    const about = { question: question.name, turn_id: turn?.id ?? null };
    Object.assign(this, {
      question,
      turn,
      about,
      key: answerKey(about),
      options: optionsOf(question),
      onAnswer,
      onDrop,
    });
    const role = question.type === "multiple" ? "checkbox" : "radio";
    this.buttons = this.options.map((option, at) => {
      const digit = question.type !== "scale" && keyHint("");
      return withAttributes(
        button("option", () => this.choose(at), digit, spaced(`${option}`)),
        { role, tabindex: -1 },
      );
    });
    this.#showDigits();
    this.prompt = question.title || question.prompt || spaced(question.name);
    if (question.type === "text") {
      this.field = withAttributes(el("textarea"), { rows: 1, dir: "auto", "aria-label": this.prompt });
      this.field.oninput = () => onEdit(this, this.field.value || null);
    }
    const end = (name) => name && el("span", "end", name);
    const more = this.options.length > DIGITS && el("span", "end", el("kbd", "", "0"), " moves the digits on");
    const inputs = el("div", "options", end(question.low), ...this.buttons, end(question.high), more, this.field);
    [this.own, this.others] = [el("div", "own"), el("div", "others")];
    // Focus would unfold a question on a turn, and so move its button away before the click ends.
    this.own.onmousedown = (event) => event.target.closest("button") && event.preventDefault();
    this.element = el("div", "question", el("span", "prompt", this.prompt), inputs, this.own, this.others);
    withAttributes(this.element, {
      role: role === "radio" && !this.field ? "radiogroup" : "group",
      "aria-label": this.prompt,
      title: question.definition,
      "data-question": question.name,
      tabindex: turn || this.field ? -1 : 0,
    });
    this.element.addEventListener("focusin", () => onActivate(this));
  }

  /** The position of the option that a digit from 1 to 9 stands for, or undefined. */
  positionOf(digit) {
    const at = this.#firstWithDigit + digit - 1;
    return at < this.options.length ? at : undefined;
  }

  moveDigits() {
    this.#firstWithDigit = this.#firstWithDigit + DIGITS < this.options.length ? this.#firstWithDigit + DIGITS : 0;
    this.#showDigits();
    this.buttons[this.#firstWithDigit]?.scrollIntoView({ block: "nearest" });
  }

  resetDigits() {
    this.#firstWithDigit = 0;
    this.#showDigits();
  }

  /** Choosing a ticked option takes it back, unless the answer is required or is being confirmed. */
  choose(at) {
    const [option, { value, isUnsettled }] = [this.options[at], this.state];
    if (this.question.type !== "multiple") {
      return this.onAnswer(this, option === value && !this.question.required && !isUnsettled ? null : option);
    }
    const ticked = this.options.filter((candidate) => this.#has(candidate) !== (candidate === option));
    this.onAnswer(this, ticked.length ? ticked : null);
  }

  /** Give the earlier answer again, or keep this tab's answer in a conflict. */
  confirm() {
    const { value, earlier, conflict } = this.state;
    if (conflict != null) this.onAnswer(this, value);
    else if (earlier != null && fits(this.question, earlier)) this.onAnswer(this, earlier);
  }

  focus() {
    (this.field ?? this.element).focus({ preventScroll: Boolean(this.turn) });
  }

  /** `labels` are other people's, and the annotator's own on the run's session or traces. */
  show(state, labels, isActive) {
    this.state = state;
    // A text that a revision overtook stays in its field, so that its writer can go on with it.
    const text = (state.isUnsettled && typeof state.earlier === "string" ? state.earlier : state.value) ?? "";
    if (this.field && this.field.value !== text) this.field.value = text;
    this.element.classList.toggle("active", isActive);
    this.element.classList.toggle("unsettled", Boolean(state.isUnsettled));
    // Every key shows all of a run's questions again, and a long run has thousands.
    const drawn = JSON.stringify([state, labels]);
    if (drawn === this.#drawn) return;
    this.#drawn = drawn;
    this.buttons.forEach((element, at) => element.setAttribute("aria-checked", this.#has(this.options[at])));
    fill(this.own, this.#drawOwn(state));
    fill(
      this.others,
      labels.map((label) => drawLabel(label, undefined, this.#inWords(label.value))),
    );
  }

  #drawOwn({ earlier, conflict }) {
    const flag = (className, name, value) =>
      el("span", `flag ${className}`, `${name}: `, el("b", "", el("bdi", "", this.#inWords(value))));
    const action = (key, name, onClick) => button("plain", onClick, keyHint(key), name);
    const [confirm, drop] = [() => this.confirm(), () => this.onDrop(this)];
    if (conflict != null) {
      return [
        flag("conflict", "saved in another tab", conflict),
        action("y", "Keep mine", confirm),
        action("⌫", "Take that", drop),
      ];
    }
    if (earlier == null) return [];
    return [
      flag("earlier", "earlier", earlier),
      fits(this.question, earlier) ? action("y", "Use again", confirm) : "The question has changed since.",
      !this.question.required && action("⌫", "Drop", drop),
    ];
  }

  #inWords(value) {
    return this.field ? `${value}` : spaced([value].flat().join(", "));
  }

  #showDigits() {
    this.buttons.forEach((element, at) => {
      const [key, digit] = [element.querySelector("kbd"), at - this.#firstWithDigit + 1];
      if (key) key.textContent = digit >= 1 && digit <= DIGITS ? digit : "";
    });
  }

  #has(option) {
    return [this.state.value].flat().includes(option);
  }
}

/**
 * A label that is not one of the annotator's answers on this run. `about` names its question, if it stands apart.
 * The value may be free text, so it is shown as it is stored unless a caller that knows the question gives `words`.
 */
function drawLabel(label, about, words = `${label.value}`) {
  const { annotator, isOwn, is_judge, comment, stale, given_on, given_on_kind, trace_turns } = label;
  const who = isOwn ? "you" : el("bdi", "", annotator);
  const said = el(stale ? "s" : "b", "", el("bdi", "", words));
  const where = `on the ${given_on_kind}${trace_turns ? ` of turns ${trace_turns.join("-")}` : ""}`;
  return el(
    "span",
    "note",
    about,
    el("span", is_judge ? "flag score" : "flag quiet", who, is_judge && " (judge)", ": ", said),
    given_on && withTitle(el("span", "given-on", where), given_on),
    stale && withTitle(el("span", "flag stale", "stale"), "The conversation has changed since this label was given"),
    comment && el("q", "", el("bdi", "", comment)),
  );
}
