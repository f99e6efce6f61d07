const saved = $("#saved");
const source = saved ? new SavedSource(JSON.parse(saved.textContent)) : new LiveSource();
const view = new RunView();
const list = new RunList(source, { onOpen: open, onSearch: () => view.mark(list.words) });

const idInAddress = () => new URLSearchParams(location.hash.slice(1)).get("run");

/** A narrow screen shows either the list or the run, and only a click or Enter switches to the run. */
async function open(id, deliberate) {
  list.markOpen(id);
  history.replaceState(null, "", `#${new URLSearchParams({ run: id })}`);
  if (deliberate) document.body.classList.add("reading");
  await load(id);
  if (deliberate && !$("#runs").checkVisibility()) $("#tree").focus();
}

async function load(id) {
  const detail = await source.detail(id);
  if (id === list.openId) view.show(detail, list.words);
}

async function onChanges(changes) {
  const { runs, replace, problems, reading } = changes;
  showProblems(problems);
  await list.apply(changes);
  const asked = idInAddress();
  if (list.openId !== null && !list.runs.has(list.openId)) {
    list.openId = null;
    view.show(null);
  }
  if (list.openId !== null) {
    if (replace || !view.detail || runs.some(({ id }) => id === list.openId)) load(list.openId);
  } else if (list.runs.has(asked)) {
    open(asked, true);
  } else if (list.rows.values.length && !reading) {
    open(list.rows.values[0].id, list.runs.size === 1);
  }
  const empty = saved ? "There are no runs in this file." : "No runs yet. They appear here as they are written.";
  $("#nothing").textContent = reading ? "Reading…" : list.runs.size ? "Choose a run." : empty;
}

let problemsShown = "";

function showProblems(problems) {
  if (problemsShown === problems.join()) return;
  problemsShown = problems.join();
  showNotes($("#problems"), `${plural(problems.length, "input")} could not be read`, problems);
}

function showState(state) {
  if ($("#live").className !== state) $("#live").textContent = $("#live").className = state;
}

function backToList() {
  document.body.classList.remove("reading");
  $("#runs").focus();
}

function switchTheme() {
  const root = document.documentElement;
  const isDark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
}

const KEYS = {
  "/": () => {
    backToList();
    $("#search").select();
  },
  j: () => list.rows.step(1),
  k: () => list.rows.step(-1),
  t: () => {
    document.body.classList.add("reading");
    $("#tree").focus();
  },
  e: () => view.tree.chooseNextError(),
  "?": () => $("#help").showModal(),
  Escape: () => (view.tree.chosen ? view.tree.choose(null) : backToList()),
};

addEventListener("keydown", (event) => {
  const isBusy =
    event.target.matches("input, select") || $("#help").open || event.ctrlKey || event.metaKey || event.altKey;
  if (isBusy || !Object.hasOwn(KEYS, event.key)) return;
  event.preventDefault();
  KEYS[event.key]();
});
addEventListener("hashchange", () => list.runs.has(idInAddress()) && open(idInAddress(), true));
$("#back").onclick = backToList;
$("#theme").onclick = switchTheme;
$("#help-button").onclick = KEYS["?"];
source.follow(onChanges, showState);
