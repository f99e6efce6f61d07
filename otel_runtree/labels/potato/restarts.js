// Lets a page outlive the restart in which runs are erased or masked.

const REFUSALS_OF_A_GONE_RUN = ["Instance not assigned to user", "No such instance"];

// Potato writes down which run someone is on only when they save, so each page makes a save without answers.
function savePlace(id) {
  if (settings.savesPlace) post("/updateinstance", { instance_id: id, span_annotations: [] }).catch(() => {});
}

// Potato's page would go on showing an erased run, and would not let the annotator leave it, since its save is refused.
const fetchUnlessSilenced = window.fetch;
window.fetch = async (address, ...options) => {
  const reply = await fetchUnlessSilenced(address, ...options);
  if (!reply.ok && String(address).endsWith("/updateinstance")) {
    const { message } = await reply.clone().json().catch(() => ({}));
    if (REFUSALS_OF_A_GONE_RUN.includes(message)) {
      open();
      // What the page reports as it closes would be logged under the erased run.
      isSilenced = true;
    }
  }
  return reply;
};

// Potato's page collects its record of behaviour for some seconds, with the text of each answer. If the run were erased
// meanwhile, that text would reach the new Potato, so it is sent at once.
document.addEventListener("DOMContentLoaded", () => {
  const tracker = window.interactionTracker;
  if (!tracker) return;
  const addEvent = tracker.addEvent.bind(tracker);
  tracker.addEvent = (type, ...details) => {
    addEvent(type, ...details);
    if (type === "annotation_change") tracker.flush(false);
  };
});
