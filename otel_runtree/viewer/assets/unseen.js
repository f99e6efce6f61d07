// Invisible characters can hide a message from a reviewer, or reorder the text around them as U+202E does. The page
// shows them by their codes, except where emoji or a language's writing needs them.

const INVISIBLE = /(?![\t\n]|\r\n)[\p{Cc}\p{Default_Ignorable_Code_Point}]/u;
// Ordinary writing needs some invisible characters: the tags in the flag of Scotland or Wales, the selector in a
// keycap, and a joiner, a word break or a selector after an emoji or a letter of Persian, Hindi, Thai or Chinese.
const IN_WRITING = [
  /\u{1f3f4}[\u{e0061}-\u{e007a}]{5}\u{e007f}/u,
  /\ufe0f\u20e3/u,
  /(?<=[^\p{ASCII}\p{Script=Latin}\p{Default_Ignorable_Code_Point}])\p{Variation_Selector}?[\u200b-\u200d]?/u,
];
const RIGHT_TO_LEFT_LETTER = /(?=\p{L})[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]/u;
const DIRECTION_MARKS = /^[\u200e\u200f\u061c]+$/;
// The first group has what the writing needs, and the second has the invisible characters that follow it.
const INVISIBLE_STRETCHES = new RegExp(
  `(?=${INVISIBLE.source}|\\u{1f3f4})(${IN_WRITING.map(({ source }) => source).join("|")})?((?:${INVISIBLE.source})*)`,
  "gu",
);
// A stretch of invisible characters can hold a whole hidden message, and its label names only the first ones.
const MAX_NAMED_CHARACTERS = 6;

/** The text in pieces, of which every second is a stretch of characters that would hide or reorder something. */
function splitAtUnseen(text) {
  if (!INVISIBLE.test(text)) return [text];
  const [pieces, needsDirectionMarks] = [[], RIGHT_TO_LEFT_LETTER.test(text)];
  let done = 0;
  for (const { 0: whole, 2: unseen, index } of text.matchAll(INVISIBLE_STRETCHES)) {
    if (!unseen || (needsDirectionMarks && DIRECTION_MARKS.test(unseen))) continue;
    pieces.push(text.slice(done, index + whole.length - unseen.length), unseen);
    done = index + whole.length;
  }
  return [...pieces, text.slice(done)];
}

function codesOf(unseen) {
  const characters = [...unseen];
  const code = (character) => `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
  const others = characters.length - MAX_NAMED_CHARACTERS;
  return characters.slice(0, MAX_NAMED_CHARACTERS).map(code).join(" ") + (others > 0 ? ` and ${others} more` : "");
}

/** Each unseen stretch goes into a labelled box. It cannot reorder the text outside, and a copy still includes it. */
function visible(child) {
  const pieces = typeof child === "string" ? splitAtUnseen(child) : [child];
  if (pieces.length === 1) return child;
  const box = (unseen) => {
    const span = Object.assign(el("span", "unseen"), { textContent: unseen, dir: "ltr" });
    return withAttributes(span, { "data-codes": codesOf(unseen) });
  };
  const fragment = new DocumentFragment();
  pieces.forEach((piece, at) => fragment.append(at % 2 ? box(piece) : piece));
  return fragment;
}

/** The same for a tooltip, which cannot hold an element. */
const spelledOut = (text) =>
  splitAtUnseen(text)
    .map((piece, at) => (at % 2 ? `[${codesOf(piece)}]` : piece))
    .join("");
