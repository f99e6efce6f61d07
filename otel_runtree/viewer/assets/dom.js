// Text from a trace reaches the page only through `append` and `textContent`. The page's policy forbids parsing HTML.

const $ = (selector) => document.querySelector(selector);

function el(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.filter(Boolean));
  return element;
}

function withAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null) element.setAttribute(name, value);
  }
  return element;
}

const OUTCOMES = { success: "Succeeded", recovered: "Succeeded after an error", error: "Failed", unknown: "No status" };

function dot(outcome) {
  const label = OUTCOMES[outcome];
  return withAttributes(el("span", `dot ${outcome}`), { role: "img", "aria-label": label, title: label });
}

function showFacts(list, facts) {
  list.replaceChildren(...Object.entries(facts).flatMap(([name, value]) => [el("dt", "", name), el("dd", "", value)]));
}

/** Fill a <details> with a count and the first hundred lines, and hide it when there are none. */
function showNotes(details, heading, lines) {
  details.hidden = !lines.length;
  details.querySelector("summary").textContent = heading;
  details.querySelector("ul").replaceChildren(...lines.slice(0, 100).map((line) => el("li", "", line)));
}

const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

const CLOCK = new Intl.DateTimeFormat([], {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  hourCycle: "h23",
});

function when(time) {
  const moment = Date.parse(time);
  return Number.isNaN(moment) ? "" : CLOCK.format(moment);
}
