// A text is drawn from a tree of `["tag.class", ...children]` arrays whose leaves are strings. The server makes such a
// tree of Markdown, and `jsonTree` one of JSON. A tag is never a trace's own text, and no element gets an attribute
// from one.

// An object or array that is no longer than this stays on one line.
const ONE_LINE_CHARACTERS = 64;
// Longer JSON is shown as it is, because its elements would take seconds to lay out.
const MAX_JSON_CHARACTERS = 400_000;
const MAX_JSON_INDENT = 20;
// A search for one letter would otherwise make thousands of elements.
const MAX_MARKS_PER_TEXT = 100;
const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\],:]|[^\s{}[\],:"]+/g;
const JSON_ESCAPE = /\\ud[89ab]..\\ud[c-f]..|\\u....|\\./gi;

/** Null if the text is not a JSON object or array. Numbers and repeated keys stay exactly as they were written. */
function jsonTree(text) {
  if (text.length > MAX_JSON_CHARACTERS || !/^\s*[{[]/.test(text)) return null;
  try {
    JSON.parse(text);
  } catch {
    return null;
  }
  const tokens = text.match(JSON_TOKEN);
  const isShort = shortContainers(tokens);
  const tree = ["div.json"];
  const open = [];
  const lineBreak = (depth) => `\n${"  ".repeat(Math.min(depth, MAX_JSON_INDENT))}`;
  const gap = (onOneLine, depth = open.length) => (isShort.has(open.at(-1)) ? onOneLine : lineBreak(depth));
  tokens.forEach((token, at) => {
    if (token === "{" || token === "[") {
      open.push(at);
      tree.push(token + gap(""));
    } else if (token === "}" || token === "]") {
      tree.push(gap("", open.length - 1) + token);
      open.pop();
    } else if (token === "," || token === ":") {
      tree.push(token + (token === "," ? gap(" ") : " "));
    } else if (token.startsWith('"')) {
      tree.push([tokens[at + 1] === ":" ? "span.key" : "span.string", readable(token, lineBreak(open.length + 1))]);
    } else {
      tree.push(["span.literal", token]);
    }
  });
  return tree;
}

/** A JSON string with only the escapes that it needs, so that a quote within it never looks like its end. */
function readable(token, lineBreak) {
  return token.replace(JSON_ESCAPE, (escape) => {
    const character = JSON.parse(`"${escape}"`);
    if (character === "\n") return escape + lineBreak;
    return /["\\\p{Cc}\p{Cs}]/u.test(character) ? escape : character;
  });
}

/** The positions of the opening brackets whose whole content fits on one line. */
function shortContainers(tokens) {
  const [short, open] = [new Set(), []];
  let length = 0;
  tokens.forEach((token, at) => {
    if (token === "{" || token === "[") open.push([at, length]);
    length += token.length + (token === "," || token === ":");
    if (token !== "}" && token !== "]") return;
    const [start, lengthBefore] = open.pop();
    if (length - lengthBefore <= ONE_LINE_CHARACTERS) short.add(start);
  });
  return short;
}

function plainText(tree) {
  if (!Array.isArray(tree)) return tree;
  return tree.slice(1).map(plainText).join("") + (tree[0] === "tr" ? "\n" : "");
}

/** The tree's nodes, up to `limit` characters, with the matches of `search` marked. */
function drawText(tree, { search = new Search([]), limit = Infinity } = {}) {
  let marks = MAX_MARKS_PER_TEXT;
  const drawLeaf = (whole) => {
    const text = whole.length > limit ? whole.slice(0, limit).toWellFormed() : whole;
    limit -= whole.length;
    const pieces = search.split(text, marks);
    marks -= Math.floor(pieces.length / 2);
    return withMarks(pieces);
  };
  const draw = (node) => {
    if (limit <= 0) return [];
    if (typeof node === "string") return drawLeaf(node);
    const [[tag, ...classes], ...children] = [node[0].split("."), ...node.slice(1)];
    const element = el(tag, classes.join(" "));
    for (const child of children) element.append(...draw(child).map(visible));
    const hasMarker = children[0]?.[0] === "span.marker";
    if (hasMarker) element.style.setProperty("--marker", children[0][1].length);
    // A list's markers and a table's columns go on the side where their own text starts.
    if (hasMarker || tag === "table") element.dir = "auto";
    return [element];
  };
  return draw(tree);
}

const drawJson = (text) => el("div", "code", ...drawText(jsonTree(text) ?? text));

function drawDefinition({ name, description, parameters }) {
  return el(
    "div",
    "definition",
    el("b", "", name),
    description && el("p", "", description),
    parameters && drawJson(parameters),
  );
}
