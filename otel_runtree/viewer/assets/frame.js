// What every page has: its embedded data, its person, requests to its server, the theme and the list of keys.

const embedded = (id) => $(id) && JSON.parse($(id).textContent);

const FORBIDDEN = 403;
const NOT_ANSWERING = "The viewer's server is not answering.";

/** A request that got no answer, or a refusal. Its message is for the reader, and `status` is that of a refusal. */
class RequestFailed extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** The name under which this page labels. It is empty if the page only reads. */
const annotator = embedded("#labelling")?.annotator ?? "";

/**
 * All tabs share the cookie, so a reload may bring the page of someone who has signed in since. The tab remembers whose
 * it is, and passes to another person only if their link was opened in it, or if the user says so.
 */
async function claimTab() {
  const signedIn = new URLSearchParams(location.search).get("signed_in");
  // A reload or a bookmark must not count as opening the link again.
  if (signedIn !== null) history.replaceState(history.state, "", location.pathname + location.hash);
  const before = tabStorage.get("annotator") ?? annotator;
  if (before !== annotator && signedIn !== annotator) await confirmSwitch(before || "a reader", annotator || "a reader");
  tabStorage.set("annotator", annotator);
}

/** Any other way out of the dialog reloads the page, which asks again unless the tab's person has signed in by then. */
function confirmSwitch(before, now) {
  const dialog = $("#switch");
  fill($("#switch h2"), `This tab was opened as ${before}, but the browser is now signed in as ${now}.`);
  fill($("#switch p"), `To go on as ${before}, sign in again and reload. Unsaved answers stay with whoever gave them.`);
  fill($("#switch [value=switch]"), `Switch to ${now}`);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => (dialog.returnValue === "switch" ? resolve() : location.reload());
  });
}

/** Every request names the page's annotator, so that the server can refuse it once someone else has signed in. */
async function request(route, params = {}, sent = null) {
  const headers = { "Content-Type": "application/json" };
  const options = sent ? { method: "POST", headers, body: JSON.stringify(sent) } : {};
  const given = new URLSearchParams(Object.entries({ ...params, as: annotator }).filter(([, value]) => value != null));
  let answer, body;
  try {
    answer = await fetch(`${route}?${given}`, { ...options, redirect: "manual" });
    body = await answer.text();
  } catch {
    throw new RequestFailed(NOT_ANSWERING);
  }
  const type = answer.headers.get("Content-Type") ?? "";
  if (answer.ok && type.startsWith("application/json")) return JSON.parse(body);
  if (body && type.startsWith("text/plain")) throw new RequestFailed(body, answer.status);
  // Any other answer is a proxy's: its page for a server that is down, or its way to ask for a new sign-in.
  if (answer.status >= 500) throw new RequestFailed(NOT_ANSWERING);
  throw new RequestFailed("You are signed out. Open the viewer in another tab to sign in again.", FORBIDDEN);
}

function setTheme(theme) {
  preferences.set("theme", theme);
  if (theme) document.documentElement.dataset.theme = theme;
}

function switchTheme() {
  const theme = preferences.get("theme") ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  setTheme(theme === "dark" ? "light" : "dark");
}

const showHelp = () => $("#help").showModal();

/** The code finds the digit on a keyboard whose top row types something else, such as a French or an Arabic one. */
const digitOf = ({ key, code, shiftKey }) =>
  /^[0-9]$/.test(key) ? key : !shiftKey && /^Digit([0-9])$/.exec(code)?.[1];

$("#theme").onclick = switchTheme;
$("#help-button").onclick = showHelp;
setTheme(preferences.get("theme"));
// The scripts after this one wait here, so that nothing is fetched, held or answered under the wrong name.
if (!$("#saved")) await claimTab();
