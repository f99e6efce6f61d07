// Text from a trace reaches the page only through `el`, `fill` and a `title`, which show its invisible characters as
// `unseen.js` describes. The page's policy forbids parsing HTML.

const $ = (selector) => document.querySelector(selector);

function el(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  for (const child of children) if (child) element.append(visible(child));
  return element;
}

function withAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null) element.setAttribute(name, name === "title" ? spelledOut(value) : value);
  }
  return element;
}

function button(className, onClick, ...children) {
  return Object.assign(el("button", className, ...children), { type: "button", onclick: onClick });
}

const withTitle = (element, title) => withAttributes(element, { title });

function fill(element, ...children) {
  element.replaceChildren(...children.flat().filter(Boolean).map(visible));
}

const OUTCOMES = { success: "Succeeded", recovered: "Succeeded after an error", error: "Failed", unknown: "No status" };

function dot(outcome) {
  const label = OUTCOMES[outcome];
  return withAttributes(el("span", `dot ${outcome}`), { role: "img", "aria-label": label, title: label });
}

function showFacts(list, facts) {
  list.replaceChildren(...Object.entries(facts).flatMap(([name, value]) => [el("dt", "", name), el("dd", "", value)]));
}

// A folder of unreadable files can have thousands of problems, and the first ones are enough to show the cause.
const MAX_NOTES = 100;

/** Fill a <details> with a count and the first lines, and hide it when there are none. */
function showNotes(details, heading, lines) {
  details.hidden = !lines.length;
  details.querySelector("summary").textContent = heading;
  details.querySelector("ul").replaceChildren(...lines.slice(0, MAX_NOTES).map((line) => el("li", "", line)));
}

const count = (number) => number.toLocaleString("en");
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const spaced = (name) => name.replaceAll("_", " ");

const DATE = { year: "numeric", month: "short", day: "numeric" };
const HOUR = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const CLOCK = new Intl.DateTimeFormat([], { ...DATE, ...HOUR });

function when(time) {
  const moment = Date.parse(time);
  return Number.isNaN(moment) ? "" : CLOCK.format(moment);
}
