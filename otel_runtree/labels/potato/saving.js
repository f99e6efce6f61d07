// Saves an answer, however soon after it the page is left.
//
// Potato saves after a pause. It takes a text under a turn only once no key has been pressed for 0.8 s, so someone who
// types a note and goes straight on would lose all of it. And a save that meets a move to the waiting page, which
// follows the last run, is filed under that page, and can even remove the run's earlier answers.

const typedFields = new Set();
let lastRequest = Promise.resolve();
// True if Potato had something unsaved when the page began to close, and has sent it.
let isSavingOnLeave = false;
// A move is a request for another run. Potato saves before its own moves, so leaving after one needs no question.
let hasMovedSinceAnswer = false;

// A hidden input holds one question's answers on all turns, as JSON.
const hiddenInputOf = (field) =>
  [...document.querySelectorAll("input.turn-anno-hidden")].find(({ name }) => name === field.dataset.taSchema);

function copyToHiddenInput(field) {
  const input = hiddenInputOf(field);
  const { schema_type } = JSON.parse(input.dataset.taConfig);
  const answers = input.value ? JSON.parse(input.value) : { v: 1, schema_type, turns: {} };
  const { speaker, stepType: step_type, agentId: agent_id } = field.closest(".turn-anno-slot").dataset;
  if (field.value) answers.turns[field.dataset.turnId] = { speaker, step_type, agent_id, value: field.value };
  else delete answers.turns[field.dataset.turnId];
  input.value = JSON.stringify(answers);
}

// This listens on the window, so that Potato has dealt with the event first.
function onAnswer({ type, target }) {
  const field = target.closest?.(type === "click" ? ".ta-chip" : ".ta-text, .ta-number, .ta-range");
  if (field || type === "input") hasMovedSinceAnswer = false;
  if (!field) return;
  if (field.matches(".ta-text, .ta-number")) {
    typedFields.add(field);
    copyToHiddenInput(field);
  }
  // The event makes Potato plan a save, which it also carries out if the page is left first.
  hiddenInputOf(field).dispatchEvent(new Event("change"));
}
for (const type of ["click", "input"]) addEventListener(type, onAnswer);

// Saves and moves go one at a time. Only the save of a page that is being left cannot wait.
const fetchAtOnce = fetch.bind(window);
window.fetch = (address, options) => {
  const route = options?.method === "POST" && String(address).match(/\/(updateinstance|annotate)$/)?.[1];
  hasMovedSinceAnswer ||= route === "annotate";
  isSavingOnLeave ||= route === "updateinstance" && Boolean(options.keepalive);
  if (!route || options.keepalive) return fetchAtOnce(address, options);
  const reply = lastRequest.then(() => fetchAtOnce(address, options));
  lastRequest = reply.catch(() => {});
  return reply;
};

// A reload is a move too. The browser's question whether to leave gives that last save the time to arrive first.
addEventListener("beforeunload", () => (isSavingOnLeave = false));
// Potato's own scripts come after this one, so their listener runs between these two.
document.addEventListener("DOMContentLoaded", () => {
  addEventListener("beforeunload", (event) => {
    if (isSavingOnLeave && !hasMovedSinceAnswer) event.preventDefault();
  });

  // Potato calls this function to complete the answers of every save.
  const complete = window.collectAnnotationDataInputs;
  window.collectAnnotationDataInputs = (answers) => {
    // Potato may have written a hidden input again, with only the fields that it has taken so far.
    typedFields.forEach(copyToHiddenInput);
    return complete(answers);
  };
});
