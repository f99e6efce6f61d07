const source = $("#saved") ? new SavedSource(embedded("#saved")) : new LiveSource();
const overview = new Overview(source);
const view = new RunView({
  extras: (turn, index) => labelling?.forTurn(turn, index) ?? [],
  onDraw: () => labelling?.refresh(),
});
const list = new RunList(source, { onOpen: open, onLoad: onListLoad });
const labelling =
  $("#labelling") &&
  new Labelling(embedded("#labelling"), source, {
    list,
    open: (id) => open(id, true),
    reload: loadRun,
    goToTurn: (index, block) => view.turns.goTo(index, block),
    revealTurn: (index) => view.turns.reveal(index),
  });
const modesPage = labelling && new ModesPage(labelling.annotator, source, openAt);

/** The server's last reply to `state`. Null until it has answered. */
let state = null;
/** Why the last request for the state failed, or null if it did not. */
let outage = null;
/** Why the run in the address is not shown, or is out of date: "", "unknown", or a failed request's message. */
let runProblem = "";
let runLoads = 0;
let runLoading = null;
/** The turn and the span in the address that were last scrolled to, so that a redraw does not scroll there again. */
let visitedAnchor = "";

const showsOverview = () => address.params.get("view") === "overview";
const showsModes = () => Boolean(modesPage) && address.params.get("view") === "modes";
const isRunCovered = () => showsOverview() || showsModes();

/** A narrow window shows either the list or the run, and only a click or Enter switches to the run. */
async function open(id, deliberate) {
  const push = deliberate || isRunCovered();
  address.go(toRun(id), { push, reading: deliberate || address.reading });
  await runLoading;
  if (deliberate && (labelling || isNarrow())) $("#turns").focus({ preventScroll: true });
}

async function openAt(place) {
  visitedAnchor = "";
  address.go(place, { push: true, reading: true });
  await runLoading;
  $("#turns").focus({ preventScroll: true });
}

/** Make the page show what the address says. */
function followAddress() {
  const { params } = address;
  document.body.classList.toggle("reading", address.reading);
  if (!state) return;
  const isNewQuery = list.setQuery(params, { sort: state.ranked ? "selected" : "start" });
  const isNewRun = params.get("run") !== list.openId;
  list.markOpen(params.get("run"));
  showMain();
  if (isNewRun) loadRun();
  else if (view.id === list.openId && view.detail) goToAnchor();
  if (isNewQuery && !isNewRun) view.mark(wordsOf(list.query));
  if (!isNewQuery && showsOverview()) list.settled().then(() => overview.load(list));
}

/** Fetch and show the open run. If a later load overtakes this one, the promise waits for that load in its place. */
function loadRun() {
  return (runLoading = fetchAndShowRun());
}

async function fetchAndShowRun() {
  const [id, number] = [list.openId, ++runLoads];
  const pending = id && source.detail(id, labelling?.revealed === id, labelling?.seenOf(id));
  const answer = pending && (await pending.catch((error) => error));
  if (number !== runLoads) return runLoading;
  runProblem = answer instanceof Error ? answer.message : id && !answer ? "unknown" : "";
  // A run that is shown stays there when its file goes or the server restarts.
  if (!runProblem || id !== view.id) {
    const { labels, ...detail } = (!runProblem && answer) || {};
    const isAnother = id !== view.id;
    labelling?.setRun(id, labels);
    // The view draws the turns again only if what it is given differs, and the questions on them are part of that.
    const hasKeptPlace = view.show(detail.summary ? { ...detail, asked: labels?.asked } : null, wordsOf(list.query));
    labelling?.refresh();
    if (isAnother && view.detail) {
      visitedAnchor = hasKeptPlace ? anchorInAddress() : "";
      goToAnchor();
    }
  }
  showMain();
}

const anchorInAddress = () => `${address.params.get("turn")} ${address.params.get("span")}`;

function goToAnchor() {
  if (visitedAnchor !== anchorInAddress()) view.goTo(address.params);
  visitedAnchor = anchorInAddress();
}

function showMain() {
  $("#overview").hidden = !showsOverview();
  $("#overview-button").setAttribute("aria-pressed", showsOverview());
  if (modesPage) showModes();
  view.setCovered(isRunCovered());
  $("#nothing").hidden = isRunCovered() || Boolean(view.detail);
  $("#nothing p").textContent = emptyMessage();
  const isGone = runProblem === "unknown" && view.detail && !state.reading && !isRunCovered();
  const then = outage?.status ? "Unsaved answers stay in this tab." : "The page will carry on when it is back.";
  const stopped = outage && (labelling || !outage.status ? `${outage.message} ${then}` : outage.message);
  const failed = view.detail && runProblem !== "unknown" && runProblem;
  $("#notice").textContent = stopped || (isGone ? "This run is no longer among the files." : failed || "");
}

function showModes() {
  const isOpening = showsModes() && $("#modes").hidden;
  $("#modes").hidden = !showsModes();
  $("#modes-button").setAttribute("aria-pressed", showsModes());
  if (!isOpening) return;
  modesPage.load();
  $("#note-list").focus();
}

function emptyMessage() {
  if (runProblem && runProblem !== "unknown") return runProblem;
  if (!state || state.reading) return "Reading…";
  if (runProblem) return `There is no run with the id ${list.openId}.`;
  if (state.runs) return labelling?.leases ? "No run in the list needs you. One will open here if it does." : "Choose a run.";
  return $("#saved") ? "There are no runs in this file." : "No runs yet. They appear here as they are written.";
}

/** An address with no run gets the first in the list, or the first that the annotator has not labelled. */
async function onListLoad() {
  if (showsOverview()) return overview.load(list);
  if (list.openId !== null || !list.found?.total || state.reading) return;
  const unlabelled = labelling && (await source.nextUnlabelled(list.query).catch(() => null));
  const id = unlabelled || (!labelling?.leases && list.rows.values[0]?.id);
  if (list.openId !== null || isRunCovered() || !id) return;
  address.go(toRun(id), { reading: address.reading || Boolean(labelling) || list.found.all === 1 });
  await runLoading;
  if (labelling && document.activeElement === document.body) $("#turns").focus({ preventScroll: true });
}

/** A tab can outlive its server, and the next one on that port may have another annotator or other questions. */
const isForThisPage = (latest) => sameValue(latest.labelling, embedded("#labelling"));

async function onState(latest, error = null) {
  if (latest && !isForThisPage(latest)) {
    labelling?.allowReload();
    location.reload();
    // The page asks for no further state, since a second reload would interrupt this one.
    return new Promise(() => {});
  }
  const [before, wasOffline] = [state, Boolean(outage)];
  outage = error;
  state = latest ?? state;
  const live = outage ? (outage.status === FORBIDDEN ? "refused" : "offline") : state.reading ? "reading" : "live";
  if (!$("#saved") && $("#live").className !== live) $("#live").textContent = $("#live").className = live;
  showMain();
  if (outage) return;
  if (String(state.problems) !== String(before?.problems)) {
    showNotes($("#problems"), `${plural(state.problems.length, "problem")} with the input`, state.problems);
  }
  list.showState(state);
  labelling?.showProgress(state);
  if (!before || before.ranked !== state.ranked) followAddress();
  const hasChanged = before && (before.version !== state.version || before.reading !== state.reading);
  if (!hasChanged && !(before && (wasOffline || list.hasFailed))) return;
  await Promise.all([list.reload(), loadRun(), showsModes() && modesPage.load()]);
  await labelling?.onRunsChanged();
}

function backToList() {
  address.go(isRunCovered() && isNarrow() ? { view: null } : {}, { reading: false });
  $("#runs").focus();
}

/** Browsers differ in whether Esc clears a search box, so the page does it. */
function clearSearchOrLeave() {
  if (!$("#search").value) return backToList();
  $("#search").value = "";
  $("#search").dispatchEvent(new Event("input"));
}

/** Show the page of this name in the run's place, or leave it. */
function toggleView(name) {
  const isLeaving = address.params.get("view") === name && isShown($("main"));
  address.go({ view: isLeaving ? null : name }, { push: true, reading: true });
  if (!isLeaving) return;
  // The button that was clicked would keep the focus, and the annotator's next Enter would press it again.
  if (name === "modes") $("#turns").focus({ preventScroll: true });
  onListLoad();
  // Runs may have joined the queue meanwhile, as all do for a new mode.
  if (labelling) loadRun().then(() => labelling.onRunsChanged());
}

const KEYS = {
  "/": () => {
    backToList();
    $("#search").select();
  },
  j: () => list.rows.step(1),
  k: () => list.rows.step(-1),
  t: () => {
    address.go({ view: null }, { reading: true });
    $("#tree").focus();
  },
  e: () => view.tree.chooseNextError(),
  g: () => view.goToNextSignal(),
  r: () => view.toggleRaw(),
  o: () => toggleView("overview"),
  m: () => modesPage && toggleView("modes"),
  "?": showHelp,
  Escape: () => (view.tree.chosen ? view.tree.choose(null) : backToList()),
};

const LABELLING_KEYS = {
  n: () => labelling.stepThroughTurns(1),
  p: () => labelling.stepThroughTurns(-1),
  v: () => labelling.stepThroughRun(),
  c: () => labelling.notice.goToNext(),
  w: () => labelling.writeNote(null),
  i: () => labelling.writeNoteInView(),
  s: () => labelling.skip(),
  a: () => labelling.toggleOthers(),
};

// These change answers, so holding one down must not repeat it.
const ANSWERING_KEYS = {
  x: () => labelling.toggleRead(),
  y: () => labelling.confirmAnswer(),
  Backspace: () => labelling.dropAnswer(),
  z: () => labelling.answerNoToRemainingModes(),
  u: () => labelling.undo(),
};

/** What a key does for an annotator who has the run in front of them, or undefined if it keeps its usual meaning. */
function labellingAction(event) {
  const { key, target, shiftKey, repeat } = event;
  if (!labelling || !isRunVisible() || view.id !== list.openId) return undefined;
  // Holding a key down must not label one run after another.
  const once = (action) => () => repeat || action();
  const hasOwnEnter = target.matches("button:not(.option), summary, a, #tree, #runs");
  if (key === "Enter" && !shiftKey && !hasOwnEnter) return once(() => labelling.save());
  if (target.matches("textarea")) return key === "Escape" ? () => labelling.leaveField() : labelling.noteAction(key);
  const digit = digitOf(event);
  if (digit) return once(() => (digit === "0" ? labelling.moveDigits() : labelling.choose(Number(digit))));
  if (Object.hasOwn(ANSWERING_KEYS, key)) return once(ANSWERING_KEYS[key]);
  return Object.hasOwn(LABELLING_KEYS, key) ? LABELLING_KEYS[key] : undefined;
}

function actionOf(event) {
  const { key, target } = event;
  const onModes = modesPage && isShown($("#modes")) && modesPage.actionOf(event, digitOf(event));
  if (onModes) return onModes;
  if (target.matches("input, select")) return target.matches("#search") && key === "Escape" && clearSearchOrLeave;
  return labellingAction(event) ?? (!target.matches("textarea") && Object.hasOwn(KEYS, key) && KEYS[key]);
}

function onKey(event) {
  const { key, target, ctrlKey, metaKey, altKey, isComposing } = event;
  if ($("dialog[open]") || ctrlKey || metaKey || altKey || isComposing) return;
  // The arrow keys go on scrolling the conversation when a question in the bar has the focus.
  if (target.matches("#label-bar .question") && /^(Arrow|Page)(Up|Down)$/.test(key)) $("#turns").focus();
  const action = actionOf(event);
  if (!action) return;
  event.preventDefault();
  event.stopPropagation();
  action();
}

addEventListener("keydown", onKey, { capture: true });
// A button that was clicked would keep the focus, and the annotator's next Enter would press it again.
$("#run").addEventListener("click", ({ target, detail: clicks }) => {
  if (labelling && clicks && !isWriting() && target.closest("button:not(.option), summary, a"))
    $("#turns").focus({ preventScroll: true });
});
for (const back of document.querySelectorAll(".back")) back.onclick = backToList;
$("#overview-button").onclick = KEYS.o;
if (modesPage) $("#modes-button").onclick = KEYS.m;
address.onChange = followAddress;
followAddress();
source.follow(onState);
