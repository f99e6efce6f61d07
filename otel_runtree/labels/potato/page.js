// Runs at the foot of each of Potato's pages. `settings` comes from `config.py`.
//
// Potato ends the study for whoever has labelled every item. We give it one more page to go to first. From that page
// this script steps back into the labelling, where it shows the last item and waits for new ones.

// A new run should open within a few seconds, and each poll costs Potato a pass over its queue.
const POLL_MILLISECONDS = 3000;
const WAITING = "#waiting";
const GOING_BACK = "otel-runtree-going-back";
const RETURNING = "otel-runtree-returning";

const post = (path, body) =>
  fetch(path, {
    method: "POST",
    headers: { "Content-Type": "application/json", "X-Potato-Navigation": "1" },
    body: JSON.stringify(body),
    redirect: "manual",
  });

// Potato does not check for required answers when the move is sent as a form.
const moveWithoutAnswers = (action, signal) =>
  fetch("/annotate", {
    signal,
    method: "POST",
    headers: { "X-Potato-Navigation": "1" },
    body: new URLSearchParams({ action }),
    redirect: "manual",
  });

function open(hash = "") {
  if (isSilenced) return;
  history.replaceState(null, "", `/annotate${hash}`);
  location.reload();
}

function announce(text, id = "runtree-notice") {
  const notice = Object.assign(document.createElement("p"), { id, textContent: text });
  notice.setAttribute("role", "status");
  notice.style.cssText = "padding: 10px 14px; border-radius: 6px; background: rgba(46, 125, 50, 0.16)";
  document.querySelector(".instance-area, #annotation-forms").before(notice);
  return notice;
}

async function returnToLabelling() {
  document.body.style.visibility = "hidden";
  // If the last return found no item to show, the next one waits, or the page would reload without a pause.
  if (sessionStorage.getItem(RETURNING)) {
    announce("There is nothing to label. New runs open here.").style.visibility = "visible";
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
  }
  sessionStorage.setItem(RETURNING, "yes");
  await post("/annotate", { action: "prev_instance" });
  // After a jump, even to nowhere, Potato takes the annotator to be reviewing, and does not end the study on a reload.
  await post("/annotate", { action: "go_to" });
  open(WAITING);
}

// Potato cannot drop an item while it runs. A mark makes it count the item as done, and `labels` ignores the mark.
async function skipRemoved(id) {
  document.body.style.visibility = "hidden";
  await post("/updateinstance", { instance_id: id, schema: "removed_run", type: "label", state: [{ name: "removed", value: "removed" }] });
  // If a step back has led to the same item again, it is the first one, and the only way on is forward.
  const goesBack = ![null, id].includes(sessionStorage.getItem(GOING_BACK));
  if (goesBack) sessionStorage.setItem(GOING_BACK, id);
  else sessionStorage.removeItem(GOING_BACK);
  await moveWithoutAnswers(goesBack ? "prev_instance" : "next_instance");
  open();
}

function waitForRuns(id) {
  const notice = announce("You have labelled every run. New runs open here. Previous goes back to correct a label.");
  const polling = new AbortController();
  // Polling stops at the first input, so that a new run does not replace the page in the middle of a correction.
  document.getElementById("task_layout").addEventListener("input", stop);
  document.getElementById("task_layout").addEventListener("click", stop);
  // A reply would reload a page that is being left, or set the session's cookie again after a logout in another tab.
  addEventListener("beforeunload", stop);
  logoutChannel.addEventListener("message", stop);
  function stop() {
    polling.abort();
    notice.textContent = "Press Next when you are done, to get any new runs.";
  }
  async function poll() {
    if (polling.signal.aborted) return;
    const reply = await moveWithoutAnswers("jump_to_unannotated", polling.signal).catch(() => null);
    // While Potato restarts there is no reply. After a restart of `annotate` it redirects to the sign-in page.
    const isEmpty = !reply || (reply.ok && (await reply.json()).instance_id === id);
    if (isEmpty) setTimeout(poll, POLL_MILLISECONDS);
    else if (!polling.signal.aborted) open();
  }
  poll();
}

function removeUnaskedQuestions(item) {
  const dialogue = (item.conversation ?? []).filter((turn) => !turn.aside);
  const speakers = dialogue.map((turn) => turn.agent_id ?? turn.replayed?.agent_id).filter(Boolean);
  const mainAgent = speakers.includes(item.agent_name) ? item.agent_name : speakers[0];
  for (const slot of document.querySelectorAll(".turn-anno-slot")) {
    const isSubAgent = speakers.includes(slot.dataset.agentId) && slot.dataset.agentId !== mainAgent;
    for (const widget of slot.querySelectorAll(".turn-anno-widget")) {
      if (!isSubAgent && settings.subAgentsOnly.includes(widget.dataset.taSchema)) widget.remove();
    }
    if (slot.dataset.stepType === "replayed" || !slot.querySelector(".turn-anno-widget")) slot.remove();
  }
}

const itemJson = document.getElementById("instance_data")?.textContent;
if (document.querySelector("input[schema=waiting][value=wait]") && !itemJson) {
  returnToLabelling();
} else if (itemJson) {
  const item = JSON.parse(itemJson);
  const id = document.getElementById("instance_id").value;
  const hasEmptiedQueue = location.hash === WAITING;
  history.replaceState(null, "", location.pathname + location.search);
  sessionStorage.removeItem(RETURNING);
  removeUnaskedQuestions(item);
  if (!item.removed_from_folder) savePlace(id);
  // Potato's own scripts come after this one.
  const loaded = new Promise((resolve) => document.addEventListener("DOMContentLoaded", resolve));
  const shown = JSON.parse(item.runtree_shown ?? "null");
  const showAnyChanges = () => loaded.then(() => shown && showChanges(item.runtree_earlier, shown.turns));
  if (shown) loaded.then(() => saveWithAnswers(shown));
  // A withdrawn copy shows no turns, so nothing may be answered on it.
  if (item.removed_from_folder) document.getElementById("annotation-forms").style.display = "none";
  document.getElementById("prev-btn")?.addEventListener("click", () => sessionStorage.setItem(GOING_BACK, "yes"));
  document.getElementById("next-btn")?.addEventListener("click", () => sessionStorage.removeItem(GOING_BACK));
  if (item.removed_from_folder && !hasEmptiedQueue) {
    skipRemoved(id);
  } else if (hasEmptiedQueue) {
    // Potato counts an item as labelled after one tick, so the queue can be empty while a verdict is still lacking.
    // It refuses a move forward until the required answers are given.
    post("/annotate", { action: "jump_to_unannotated" }).then(async (reply) => {
      const { status } = await reply.json();
      if (status === "no_unannotated" || item.removed_from_folder) waitForRuns(id);
      else if (status === "ok") open();
      else showAnyChanges();
    });
  } else {
    showAnyChanges();
  }
}
