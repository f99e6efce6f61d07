// Records which conversation the answers are on, and shows what is new in a run that has come back.
//
// `watched.py` puts two keys in each copy. `runtree_shown` lists its turns as [id, digest, masks, is withheld], and
// `runtree_earlier` lists the earlier copies of the same run.

const SHOWN = "runtree_shown";

// Potato calls this function to complete the answers of every save, so no answer is stored without the record.
function saveWithAnswers(shown) {
  const key = `${SHOWN}:::${shown.fingerprint}`;
  const { collectAnnotationDataInputs: complete, saveAnnotations: save } = window;
  let isSent = false;
  let isStored = false;
  window.collectAnnotationDataInputs = (answers) => {
    complete(answers);
    // Potato would count a run as labelled if it had the record alone.
    isSent = Object.values(answers).some((value) => value !== "" && value !== null);
    // The record of a long run is large, and Potato logs all that it is sent, so it goes only until it is stored.
    if (isSent && !isStored) answers[key] = JSON.stringify(shown);
    return answers;
  };
  window.saveAnnotations = async (...options) => {
    isSent = false;
    const saving = save(...options);
    const hasRecord = isSent;
    const isSaved = await saving;
    isStored ||= hasRecord && isSaved === true;
    return isSaved;
  };
}

// The annotator's answers on each earlier copy that has some, the latest first, with the turns that they saw there.
async function earlierAnswers(copies) {
  const found = await Promise.all(
    copies.map(async ({ id, turns }) => {
      const reply = await fetch(`/get_annotations?${new URLSearchParams({ instance_id: id })}`);
      const { [SHOWN]: records = {}, removed_run: _, ...answers } = (await reply.json()).label_values;
      const pages = Object.values(records).map((record) => JSON.parse(record).turns);
      return { answers, turns: pages.sort((first, second) => first.length - second.length)[0] ?? turns };
    }),
  );
  return found.filter(({ answers }) => Object.keys(answers).length).reverse();
}

// For each earlier turn that still says the same, its present id. A late span can change the id, so words count too.
function presentIds(earlier, present) {
  const ids = new Map();
  const unmatched = new Map(present.map((turn) => [turn[0], turn]));
  const match = (id, presentId) => {
    ids.set(id, presentId);
    unmatched.delete(presentId);
  };
  for (const [id, digest] of earlier) {
    if (unmatched.get(id)?.[1] === digest) match(id, id);
  }
  for (const [id, digest] of earlier.filter(([id]) => !ids.has(id))) {
    const same = [...unmatched.values()].find((turn) => turn[1] === digest);
    if (same) match(id, same[0]);
  }
  return ids;
}

// Labels on turns that have not changed are filled in again. Questions on the whole run are asked afresh.
function fillInTurnLabels(earlier, present) {
  for (const input of document.querySelectorAll("input.turn-anno-hidden")) {
    const last = earlier.find(({ answers }) => answers[input.name]?._data);
    if (input.value || !last) continue;
    const stored = JSON.parse(last.answers[input.name]._data);
    const ids = presentIds(last.turns, present);
    const kept = Object.entries(stored.turns).filter(([id]) => ids.has(id));
    input.value = JSON.stringify({ ...stored, turns: Object.fromEntries(kept.map(([id, label]) => [ids.get(id), label])) });
    // Potato empties the inputs without this mark as it sets up the page.
    input.dataset.serverSet = "true";
  }
  window.turnAnnotations?.refresh();
}

// Returns the cards of the new turns.
function markNewTurns(earlier, present) {
  const read = new Set(presentIds(earlier, present).values());
  const cards = [...document.querySelectorAll(".agent-trace-step")];
  const unread = cards.filter((card) => !read.has(present[card.dataset.stepIndex]?.[0]));
  for (const card of unread) {
    const badge = Object.assign(document.createElement("span"), { className: "runtree-new", textContent: "New" });
    // The style is set here, because a `style.css` that the user has edited is never written again.
    badge.style.cssText = "float: right; padding: 0 8px; border-radius: 4px; background: #9a5b00; color: #fff; font-size: 0.8rem";
    card.querySelector(".step-body").prepend(badge);
    Object.assign(card.style, { outline: "2px solid #d98a1f", outlineOffset: "-2px" });
  }
  return unread;
}

async function showChanges(copies, present) {
  if (!copies.length) return;
  const layout = document.getElementById("task_layout");
  // An answer that was given before the earlier ones are filled in would replace them.
  layout.inert = true;
  const earlier = await earlierAnswers(copies);
  layout.inert = false;
  if (!earlier.length) return;
  fillInTurnLabels(earlier, present);
  const unread = markNewTurns(earlier[0].turns, present);
  const turns = { 0: "No turn is", 1: "1 turn is" }[unread.length] ?? `${unread.length} turns are`;
  const notice = announce(`This run has changed since you labelled it. ${turns} new to you. `, "runtree-changed");
  notice.style.background = "rgba(217, 138, 31, 0.2)";
  if (unread.length) {
    const link = Object.assign(document.createElement("a"), { href: "#", textContent: "Go there" });
    link.addEventListener("click", (event) => {
      event.preventDefault();
      unread[0].scrollIntoView({ block: "center" });
    });
    notice.append(link);
  }
}
