// The overview's table of one judge's rates on one question. `viewer/label_figures.py` describes the figures.

const asPercent = (share) => `${(100 * share).toFixed(1)}%`;

/** `rates` are those of one judge and question, and `narrow(changes)` filters the list. */
function drawJudgeRates(rates, isChosenByLabels, narrow) {
  const [{ question, judge, runs }] = rates;
  const cell = (className, name, value, note) =>
    el("div", `judge-figure ${className}`, el("span", "", name), value, el("span", "", note));
  const link = (text, changes, title) =>
    withTitle(
      button("plain", () => narrow(changes), el("b", "", text)),
      title,
    );
  const estimate = (className, name, share, lacking) =>
    cell(
      className,
      name,
      el("b", "", share ? asPercent(share.value) : "–"),
      share ? `${Math.round(100 * share.low)} to ${Math.round(100 * share.high)}%, n=${count(share.of)}` : lacking,
    );
  const rowOf = (rate) => {
    const name = answerName(question, rate.answer);
    const needs = rate.labels_needed ? `needs ${plural(rate.labels_needed, "label")}` : "too few runs";
    const differing = rate.disagreements
      ? link(count(rate.disagreements), byDisagreement(rate, rate.answer), `List the disagreements on ${name}`)
      : el("b", "", rate.true_positive_rate || rate.true_negative_rate ? "0" : "–");
    return el(
      "div",
      "judge-rate",
      el("h3", "", el("bdi", "", spaced(`${rate.answer}`))),
      cell(
        "raw",
        "Raw rate",
        link(asPercent(rate.raw), byAnswer(rate, rate.answer), `List the runs where ${judge} says ${name}`),
        `${count(Math.round(rate.raw * runs))} of ${plural(runs, "run")}`,
      ),
      estimate("corrected", "Corrected rate", rate.corrected, isChosenByLabels ? "not for this list" : needs),
      estimate("true-positives", "True positive rate", rate.true_positive_rate, "no labels"),
      estimate("true-negatives", "True negative rate", rate.true_negative_rate, "no labels"),
      cell("disagreements", "Disagreements", differing, "with people"),
    );
  };
  const caption = el("figcaption", "", el("h2", "", spaced(question)), el("span", "clip", whoAnswered(judge)));
  return el(
    "figure",
    "judge",
    caption,
    ...rates.map(rowOf),
    el("div", "advice", ...adviceOn(rates[0], isChosenByLabels)),
  );
}

/** What the intervals are, or else why there is no corrected rate and how to get one. */
function adviceOn({ corrected, labels_needed, draw_command }, isChosenByLabels) {
  if (corrected) return ["The intervals are at 95%, and n is the number of people's labels that each rests on."];
  if (isChosenByLabels) return ["People's labels decide which runs are in this list, so they cannot correct its rate."];
  if (!labels_needed) return ["The judge has answered too few of these runs for a corrected rate."];
  const needs = `To correct the rate, people must answer this on ${plural(labels_needed, "more random run")}`;
  if (!draw_command) return [`${needs} of this list. Draw them with select --controls 1 and a --where for these runs.`];
  return [
    `${needs}. To draw them:`,
    el("code", "", draw_command),
    "Then label that folder with view --annotator. If it is a new one, name it here too.",
  ];
}
