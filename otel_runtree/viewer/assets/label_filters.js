// The parameters that choose runs by their labels. Each value is a JSON array, as `viewer/label_filters.py` describes.

const answerName = (question, answer) => `${spaced(question)}: ${spaced(`${answer}`)}`;

/** For each parameter, the words on its chip. */
const LABEL_FILTERS = {
  label: answerName,
  unanswered: (question) => `${spaced(question)}: not answered`,
  noted: () => "Has a note",
  judged: (question, answer, judge) => `${judge} says ${answerName(question, answer)}`,
  people_differ: (question) => `People differ on ${spaced(question)}`,
  judge_differs: (question, answer, judge) =>
    `People and ${judge} differ on ${answer === null ? spaced(question) : answerName(question, answer)}`,
};

const labelFilter = (param, ...parts) => ({ [param]: JSON.stringify(parts) });

/** The filters for one answer of people or a judge, and for their disagreements on its question. */
const byAnswer = ({ question, judge }, answer) =>
  judge === null ? labelFilter("label", question, answer) : labelFilter("judged", question, answer, judge);
const byDisagreement = ({ question, judge }, answer = null) =>
  judge === null ? labelFilter("people_differ", question) : labelFilter("judge_differs", question, answer, judge);

function labelFilterName(param, value) {
  try {
    return LABEL_FILTERS[param](...JSON.parse(value));
  } catch {
    // The address was edited by hand. The server says so, and the chip still removes the filter.
    return `${param}=${value}`;
  }
}

const whoAnswered = (judge) => (judge === null ? "people" : `${judge} (judge)`);

/** The button that offers every filter by label. The labels are asked for only when it is pressed. */
class LabelFilterMenu {
  #choices = el("div");

  constructor(source) {
    this.source = source;
    this.button = withAttributes(
      button("", () => this.#open(), "Filter by label…"),
      { id: "label-filter", hidden: "", "aria-haspopup": "dialog" },
    );
    const close = button("", () => this.dialog.close(), "Close");
    this.dialog = withAttributes(el("dialog", "", el("h2", "", "Filter by label"), this.#choices, close), {
      id: "label-filters",
      "aria-label": "Filter by label",
    });
    $("#chips").before(this.button);
    document.body.append(this.dialog);
  }

  async #open() {
    fill(this.#choices, el("p", "", "Reading the labels…"));
    this.dialog.showModal();
    const counts = await this.source.labelChoices().catch((error) => error);
    fill(this.#choices, counts instanceof Error ? el("p", "", counts.message) : this.#draw(counts));
    this.#choices.querySelector("button")?.focus();
  }

  #draw({ runs, noted, questions }) {
    const row = (name, ...choices) =>
      withAttributes(el("div", "choices", el("span", "", name), el("div", "", ...choices)), {
        role: "group",
        "aria-label": name,
      });
    const rowOf = (given) =>
      row(
        whoAnswered(given.judge),
        ...given.answers.map(([answer, runs]) => this.#choice(spaced(`${answer}`), runs, byAnswer(given, answer))),
        given.judge === null &&
          this.#choice("not answered", runs - given.answered, labelFilter("unanswered", given.question)),
        this.#choice(
          given.judge === null ? "people differ" : "differs from people",
          given.disagreements,
          byDisagreement(given),
        ),
      );
    const sections = [...Map.groupBy(questions, ({ question }) => question)].map(([question, given]) =>
      el("section", "", el("h3", "", spaced(question)), ...given.map(rowOf)),
    );
    const notes = noted && row("people", this.#choice("has a note", noted, labelFilter("noted")));
    return [...sections, notes && el("section", "", el("h3", "", "notes"), notes)];
  }

  #choice(name, runs, changes) {
    const [[param, value]] = Object.entries(changes);
    const isSet = address.params.get(param) === value;
    const choose = () => {
      this.dialog.close();
      address.go(isSet ? { [param]: null } : changes, { push: true });
    };
    const choice = button("", choose, el("bdi", "", name), " ", el("span", "", count(runs)));
    return (runs || isSet) && withAttributes(choice, { "aria-pressed": isSet });
  }
}
