// The colours of Cedar and TOML, and a file with them to read.

import { h } from "../dom.js";

/** A larger file is listed without colours, so that its page stays quick. */
const MOST_COLOURED = 100_000;

const grammar = (...tokens) =>
  new RegExp([...tokens, /[\w-]+|\s+|./].map((token) => token.source).join("|"), "suy");

const GRAMMARS = {
  cedar: grammar(
    /(?<comment>\/\/.*)/,
    /(?<string>"(?:[^"\\]|\\.)*"?)/,
    /(?<keyword>(?:permit|forbid|when|unless|if|then|else|in|is|has|like|true|false)\b)/,
    /(?<name>@\w+|[A-Z]\w*(?=::))/,
  ),
  toml: grammar(
    /(?<comment>#.*)/,
    /(?<string>"(?:[^"\\]|\\.)*"?|'[^']*'?)/,
    /(?<keyword>^\[\[?[\w."'/-]+\]\]?|(?:true|false)(?![\w-]))/,
  ),
};

export const languageOf = (name) => (/\.toml$/i.test(name) ? "toml" : "cedar");

/** The `text` of the token that starts at `at` in a line, and its `kind` if it has a colour. */
export function tokenAt(language, line, at) {
  GRAMMARS[language].lastIndex = at;
  const { 0: text, groups } = GRAMMARS[language].exec(line);
  return { text, kind: Object.keys(groups).find((kind) => groups[kind]) };
}

function coloured(language, line) {
  const parts = [];
  for (let at = 0; at < line.length;) {
    const { text, kind } = tokenAt(language, line, at);
    parts.push(kind ? h(`span.${kind}`, text) : text);
    at += text.length;
  }
  return parts;
}

/** A file with line numbers. `marked` is the number of a line to point out. */
export function listing(name, text, marked) {
  const line = (line, index) =>
    h(
      index + 1 === marked ? "div.line.marked" : "div.line",
      text.length > MOST_COLOURED ? line : coloured(languageOf(name), line),
    );
  return h("div.code", h("pre.listing", text.split("\n").map(line)));
}
