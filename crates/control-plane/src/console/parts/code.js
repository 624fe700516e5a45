// Cedar and TOML with colours and line numbers, to read or to edit.

import { fill, h } from "../dom.js";

/** A larger file is shown without colours, so that typing stays quick. */
const MOST_COLOURED = 100_000;

const TOKENS = new RegExp(
  [
    /(?<comment>\/\/.*|#.*)/,
    /(?<string>"(?:[^"\\]|\\.)*"?)/,
    /(?<keyword>\b(?:permit|forbid|when|unless|if|then|else|in|is|has|like|true|false)\b(?!-)|^\[[\w.-]+\]$)/,
    /(?<name>@\w+|\b[A-Z]\w*(?=::))/,
    /[\w-]+|\s+|./,
  ]
    .map((part) => part.source)
    .join("|"),
  "gs",
);

function lines(text, marked) {
  const colour = (token) => {
    const kind = Object.keys(token.groups).find((name) => token.groups[name]);
    return kind ? h(`span.${kind}`, token[0]) : token[0];
  };
  return text.split(/\r?\n/).map((line, index) => {
    const content = text.length > MOST_COLOURED ? line : Array.from(line.matchAll(TOKENS), colour);
    return h(marked.includes(index + 1) ? "div.line.marked" : "div.line", content);
  });
}

export const listing = (text, marked = []) => h("div.code", h("pre", lines(text, marked)));

/** A text area that lies, transparent, over the coloured text. */
export function codeEditor(onEdit) {
  const area = h("textarea", { spellcheck: "false", wrap: "off", "aria-label": "The file's text" });
  const colours = h("pre", { "aria-hidden": "true" });
  const element = h("div.code.editable", h("div", colours, area));
  let lineEnd = "\n";
  const mark = (marked) => fill(colours, lines(area.value, marked));
  area.addEventListener("input", () => {
    mark([]);
    onEdit(area.value.replaceAll("\n", lineEnd));
  });
  return {
    element,
    mark,
    open(text) {
      lineEnd = text.includes("\r\n") ? "\r\n" : "\n";
      area.value = text;
      mark([]);
    },
    goTo(line, column) {
      const start = area.value
        .split("\n", line - 1)
        .reduce((sum, text) => sum + text.length + 1, column - 1);
      area.setSelectionRange(start, start);
      area.focus({ preventScroll: true });
      colours.children[line - 1]?.scrollIntoView({ block: "nearest" });
    },
  };
}
