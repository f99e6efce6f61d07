// Finding a search's words in a text. `analysis/words.py` folds the index's words in the same way, and says why.

const IGNORED_IN_SEARCH = /[\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u065f\u00ad\u200b-\u200f\u202a-\u202e]/g;
const QUOTES = /["\u00ab\u00b4\u00bb\u02bc\u2018-\u201f\u2039\u203a\u300c-\u300f\uff02\uff07]/g;
const PLAIN_LETTERS = { ß: "ss", æ: "ae", œ: "oe", ø: "o", ł: "l", đ: "d", ħ: "h", ı: "i", ς: "σ" };
const UNPLAIN_LETTER = new RegExp(`[${Object.keys(PLAIN_LETTERS).join("")}]`, "g");
const ASCII_STRETCH_OR_CHARACTER = /([\0-\x7f]+)|./gsu;

const foldText = (text) =>
  text
    .normalize("NFD")
    .toLowerCase()
    .replace(IGNORED_IN_SEARCH, "")
    .replace(QUOTES, "'")
    .replace(UNPLAIN_LETTER, (letter) => PLAIN_LETTERS[letter]);

const wordsOf = (query) => foldText(query.q ?? "").match(/\S+/g) ?? [];

/** Finds any of some folded words. */
class Search {
  constructor(words) {
    this.words = words;
  }

  isIn(text) {
    if (!this.words.length) return false;
    const folded = foldText(text);
    return this.words.some((word) => folded.includes(word));
  }

  /** The text in pieces, of which every second is a match. It has no more than `limit` matches. */
  split(text, limit = Infinity) {
    if (!limit || !this.isIn(text)) return [text];
    const { folded, offsets } = foldWithOffsets(text);
    const escaped = this.words.map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
    const pieces = [];
    let done = 0;
    for (const { 0: word, index } of folded.matchAll(escaped.sort((a, b) => b.length - a.length).join("|"))) {
      // One character can fold into several, as "ß" does, and a match of any of them marks the character.
      let after = index + word.length;
      while (offsets[after] === offsets[after - 1]) after++;
      const [start, end] = [Math.max(done, offsets[index]), offsets[after]];
      if (start === end) continue;
      pieces.push(text.slice(done, start), text.slice(start, end));
      done = end;
      if (pieces.length >= 2 * limit) break;
    }
    return [...pieces, text.slice(done)];
  }
}

/** `offsets` says where in the text each position of the folded text comes from, and ends with the text's length. */
function foldWithOffsets(text) {
  const offsets = [];
  const folded = text.replace(ASCII_STRETCH_OR_CHARACTER, (piece, ascii, start) => {
    const result = foldText(piece);
    for (let at = 0; at < result.length; at++) offsets.push(ascii ? start + at : start);
    return result;
  });
  offsets.push(text.length);
  return { folded, offsets };
}

const withMarks = (pieces) => pieces.map((piece, at) => (at % 2 ? el("mark", "", piece) : piece));

/** A signal's name as the page writes it, with the matches marked. A search may have it with underscores. */
const drawSignalName = (name, search) => withMarks(search.split(name).map(spaced));
