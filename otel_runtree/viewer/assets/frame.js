// What every page has: its embedded data, requests to its server, the theme and the list of keys.

const embedded = (id) => $(id) && JSON.parse($(id).textContent);

/** A request that got no answer, or a refusal. Its message is for the reader. */
class RequestFailed extends Error {}

async function request(route, params = {}, sent = null) {
  const headers = { "Content-Type": "application/json" };
  const options = sent ? { method: "POST", headers, body: JSON.stringify(sent) } : {};
  const given = new URLSearchParams(Object.entries(params).filter(([, value]) => value != null));
  let answer, body;
  try {
    answer = await fetch(`${route}?${given}`, options);
    body = await answer.text();
  } catch {
    throw new RequestFailed("The viewer's server is not answering.");
  }
  if (!answer.ok) throw new RequestFailed(body);
  return JSON.parse(body);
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
