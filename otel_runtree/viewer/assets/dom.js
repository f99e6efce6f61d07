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

const isShown = (element) => element.checkVisibility({ visibilityProperty: true });

/**
 * Call `redraw()`. If that takes away the control that has the focus, the same control in the new drawing gets it, or
 * else `fallback`. A control is known by the turn or the element with an id that it is in, its kind, and its name or
 * its position. `turnIdOf(id)` gives the id that a turn has afterwards.
 */
function keepingFocus(redraw, fallback, turnIdOf = (id) => id) {
  const focused = document.activeElement;
  const home = focused.closest("[data-turn], [id]");
  if (!home || !isShown(focused)) return redraw();
  const alike = (homes) =>
    homes
      .flatMap((element) => [...element.querySelectorAll(focused.localName)])
      .filter(({ classList }) => classList[0] === focused.classList[0]);
  const nameOf = (control) => control.ariaLabel || control.title || control.textContent;
  const position = alike([home]).indexOf(focused);
  redraw();
  if (!isShown(focused) && [focused, document.body].includes(document.activeElement)) {
    const selector = home.id ? `#${home.id}` : `[data-turn="${CSS.escape(turnIdOf(home.dataset.turn) ?? "")}"]`;
    const controls = alike([...document.querySelectorAll(selector)]);
    const named = [controls[position], ...controls].find((control) => control && nameOf(control) === nameOf(focused));
    (named ?? controls[position])?.focus({ preventScroll: true });
    if ([focused, document.body].includes(document.activeElement)) fallback.focus({ preventScroll: true });
  }
  if (focused.isConnected || !focused.matches("textarea") || document.activeElement.value !== focused.value) return;
  document.activeElement.setSelectionRange?.(focused.selectionStart, focused.selectionEnd);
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
