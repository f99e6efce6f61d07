// The side-by-side page: the list of cases, the open case, and an annotator's choices. The list is fetched whole, and
// filtered here. `viewer/side_by_side.py` describes what the server sends.

const saved = embedded("#saved");
const savedDetails = saved && new Map(saved.details);
const steps = new Steps();
const rows = new Rows($("#cases"), {
  height: 52,
  draw: drawListed,
  onClick: ({ id }) => open(id, true),
  onStep: () => open(rows.current.id, false),
});

const OUTCOME_NAMES = {
  broken: "Broken",
  fixed: "Fixed",
  same: "Same",
  unknown: "Unknown",
  only_a: "Only in A",
  only_b: "Only in B",
};
const CHOICE_NAMES = { first: "Left is better", second: "Right is better", equal: "Equal" };
const BY_OUTCOME = Object.entries(OUTCOME_NAMES).map(([key, name]) => [key, [name, (row) => row.outcome === key]]);
/** By its value in the address, each filter's name and its test. */
const CASE_FILTERS = new Map([
  ["", ["All cases", () => true]],
  ...(annotator
    ? [
        ["open", ["Without a choice", (row) => !row.choice]],
        ["chosen", ["With a choice", (row) => row.choice]],
      ]
    : [...BY_OUTCOME, ["differs", ["Steps differ", (row) => row.differs]], ["flaky", ["Flaky", (row) => row.flaky]]]),
]);

/** By id, in the server's order. Null until the server has answered. */
let cases = null;
/** The case that is on the screen. It lags behind the address while another is being fetched. */
let shownId = null;
let requestedId = null;
let listedQuery = null;
let isSaving = false;
/** For each choice made in this tab, its case and the choice that it replaced. */
const undoable = [];

const openId = () => address.params.get("case");

function drawListed({ id, task, outcome, flaky, differs, choice }) {
  const line = el("div", "line", ...drawOutcome(outcome, flaky), el("span", "clip", differs && `differs in ${DIFFERENCES[differs]}`));
  if (annotator) fill(line, choice ? el("span", "flag saved", CHOICE_NAMES[choice]) : "No choice yet");
  const row = el("div", "listed", withAttributes(el("span", "task clip", task), { dir: "auto" }), line);
  return withAttributes(row, { role: "option", "aria-selected": id === openId() });
}

const drawOutcome = (outcome, flaky) => [
  outcome && el("span", `flag ${outcome}`, OUTCOME_NAMES[outcome]),
  flaky && withTitle(el("span", "flag", "Flaky"), "Its repeats on one side have different verdicts"),
];

function drawSide({ name, run, facts, answer }) {
  const figures = Object.entries(facts).map(([label, value]) => el("span", "", `${label} `, el("b", "", value)));
  return el(
    "div",
    "",
    withTitle(el("h2", "clip", el("b", "", name), run), run ? `${name}, run ${run}` : name),
    el("div", "facts", ...figures),
    withAttributes(el("div", "answer clip", answer ?? el("i", "", "No answer")), { title: answer, dir: "auto" }),
  );
}

function showList() {
  const { params } = address;
  const all = [...cases.values()];
  const filter = CASE_FILTERS.has(params.get("filter")) ? params.get("filter") : "";
  const options = [...CASE_FILTERS].map(([value, [name, test]]) => [value, name, all.filter(test).length]);
  fill(
    $("#filter"),
    options
      .filter(([value, , number]) => number || !value || value === filter)
      .map(([value, name, number]) => new Option(`${name} (${count(number)})`, value, false, value === filter)),
  );
  if (document.activeElement !== $("#search")) $("#search").value = params.get("q") ?? "";
  const words = wordsOf({ q: params.get("q") });
  const hasWords = (row) => words.every((word) => (row.folded ??= foldText(`${row.task} ${row.id}`)).includes(word));
  const listed = all.filter(CASE_FILTERS.get(filter)[1]).filter(hasWords);
  rows.show(listed, -1);
  $("#list-note").textContent = listed.length || !all.length ? "" : "No case matches.";
  $("#count").textContent = `${listed.length < all.length ? `${count(listed.length)} of ` : ""}${plural(all.length, "case")}`;
}

function markOpen() {
  const position = rows.values.findIndex(({ id }) => id === openId());
  if (position >= 0) rows.moveTo(position);
  rows.redraw();
}

function open(id, deliberate) {
  address.go({ case: id }, { push: deliberate, reading: deliberate || address.reading });
}

/** Make the page show what the address says. */
function followAddress() {
  document.body.classList.toggle("reading", address.reading);
  if (!cases) return;
  const query = address.with({ case: null });
  if (query !== listedQuery) showList();
  listedQuery = query;
  const first = !openId() && (rows.values.find((row) => !row.choice) ?? rows.values[0]);
  if (first) return address.go({ case: first.id }, { reading: address.reading || Boolean(annotator) });
  markOpen();
  if (!openId() || openId() !== requestedId) loadCase(openId());
}

async function loadCase(id) {
  requestedId = id;
  $("#case").setAttribute("aria-busy", true);
  const fetched = cases.has(id) && (saved ? savedDetails.get(id) : request("case", { id }).catch((error) => error));
  const detail = await fetched;
  if (id !== requestedId) return;
  $("#case").removeAttribute("aria-busy");
  shownId = detail && !(detail instanceof Error) ? id : null;
  [$("#case").hidden, $("#nothing").hidden] = [shownId === null, shownId !== null];
  if (shownId === null) {
    requestedId = null;
    const noCases = annotator ? "No case has two runs that differ." : "There are no cases.";
    $("#nothing p").textContent = detail.message ?? (id ? "There is no such case." : cases.size ? "" : noCases);
    return;
  }
  const { task, outcome, flaky } = cases.get(id);
  fill(withTitle($("#task"), task), task);
  fill($("#totals"), drawOutcome(outcome, flaky), !annotator && el("span", "clip", id));
  fill($("#sides"), detail.sides.map(drawSide));
  steps.show(detail.steps);
  cases.get(id).shown = detail.shown;
  if (annotator) showChoice();
  if (!document.activeElement.matches("input, select, #cases") || isNarrow()) $("#steps").focus();
}

function showChoice() {
  const choice = cases.get(shownId)?.choice;
  for (const option of document.querySelectorAll(".option")) option.ariaChecked = option.dataset.better === choice;
  [$("#take-back").disabled, $("#undo").disabled] = [!choice, !undoable.length];
  const done = [...cases.values()].filter((row) => row.choice).length;
  Object.assign($("progress"), { max: cases.size, value: done });
  $("#progress span").textContent = `${count(done)} of ${count(cases.size)} chosen`;
}

function say(message, className = "") {
  Object.assign($("#label-message"), { textContent: message, className });
}

/** False if the choice was not stored. */
async function store(id, better) {
  isSaving = true;
  try {
    await request("choose", {}, { id, better, shown: cases.get(id).shown });
    cases.get(id).choice = better;
    return true;
  } catch (error) {
    say(`Not saved. ${error.message}`, "problem");
    return false;
  } finally {
    isSaving = false;
  }
}

/** `better` is null to take a choice back. A key that comes before its case is on the screen does nothing. */
async function choose(better) {
  const id = shownId;
  if (isSaving || id === null || id !== openId() || !isShown($("#case"))) return;
  const before = cases.get(id).choice ?? null;
  if (better === null && before === null) return;
  if (!(await store(id, better))) return;
  undoable.push([id, before]);
  say(better ? `Saved: ${CHOICE_NAMES[better].toLowerCase()}.` : "Taken back.", "saved");
  if (better && id === openId()) goToNextOpen();
  showChanges();
}

async function undo() {
  if (isSaving || !undoable.length || !(await store(...undoable.at(-1)))) return;
  say("Undone.", "saved");
  open(undoable.pop()[0], true);
  showChanges();
}

function showChanges() {
  showList();
  markOpen();
  showChoice();
}

/** The search goes on from the top of the list, where cases may have been skipped. */
function goToNextOpen() {
  const after = rows.values.findIndex(({ id }) => id === openId()) + 1;
  const others = [...rows.values.slice(after), ...rows.values.slice(0, Math.max(0, after - 1))];
  const next = others.find((row) => !row.choice);
  if (next) open(next.id, true);
  else if (cases.get(openId())?.choice) say("Every listed case has a choice.", "saved");
  else say("No other listed case is without a choice.");
}

function backToList() {
  address.go({}, { reading: false });
  $("#cases").focus();
}

const KEYS = {
  "/": () => {
    backToList();
    $("#search").select();
  },
  j: () => rows.step(1),
  k: () => rows.step(-1),
  n: () => steps.step(1),
  p: () => steps.step(-1),
  e: () => steps.toggleEqual(),
  "?": showHelp,
  Escape: backToList,
};
const CHOOSING_KEYS = {
  1: () => choose("first"),
  2: () => choose("second"),
  3: () => choose("equal"),
  Backspace: () => choose(null),
  u: undo,
  s: goToNextOpen,
};

function actionOf(event) {
  const { key, target, repeat } = event;
  if (target.matches("input, select")) return key === "Escape" && backToList;
  if (target.matches("#cases") && key === "Enter") return () => rows.current && open(rows.current.id, true);
  const choosingKey = digitOf(event) || key;
  // Holding a key down must not choose for one case after another.
  if (annotator && Object.hasOwn(CHOOSING_KEYS, choosingKey)) return () => repeat || CHOOSING_KEYS[choosingKey]();
  return Object.hasOwn(KEYS, key) && KEYS[key];
}

addEventListener("keydown", (event) => {
  const isOurs = cases && !($("dialog[open]") || event.ctrlKey || event.metaKey || event.altKey || event.isComposing);
  const action = isOurs && actionOf(event);
  if (!action) return;
  event.preventDefault();
  action();
});
for (const back of document.querySelectorAll(".back")) back.onclick = backToList;
$("#unfold").onclick = KEYS.e;
$("#search").oninput = () => address.go({ q: $("#search").value });
$("#filter").onchange = () => {
  address.go({ filter: $("#filter").value, case: null });
  $("#cases").focus();
};
if (annotator) {
  document.body.classList.add("labelling");
  fill($("#annotator"), annotator);
  for (const option of document.querySelectorAll(".option")) option.onclick = () => choose(option.dataset.better);
  $("#take-back").onclick = CHOOSING_KEYS.Backspace;
  $("#undo").onclick = undo;
  $("#skip").onclick = goToNextOpen;
}
address.onChange = followAddress;
try {
  cases = new Map((saved?.cases ?? (await request("cases"))).map((row) => [row.id, row]));
} catch (error) {
  $("#nothing p").textContent = error.message;
}
followAddress();
