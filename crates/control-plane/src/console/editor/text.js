// CodeMirror, set up for policy files. Each file has a state of its own, and so its own Undo.

import { h, visible } from "../dom.js";
import { languageOf, tokenAt } from "../parts/code.js";
import * as cm from "../vendor/codemirror.js";
import { conflicts } from "./conflicts.js";

const { Decoration, EditorView, tags } = cm;

const language = (name, comment) =>
  cm.StreamLanguage.define({
    languageData: { commentTokens: { line: comment } },
    token(stream) {
      const { text, kind } = tokenAt(name, stream.string, stream.pos);
      stream.pos += text.length;
      return kind ?? null;
    },
  });
const LANGUAGES = { cedar: language("cedar", "//"), toml: language("toml", "#") };
const COLOURS = cm.HighlightStyle.define(
  ["comment", "string", "keyword", "name"].map((kind) => ({ tag: tags[kind], class: kind })),
);

/** The marks of the last review, which move with the text until the next one comes. */
const setMarks = cm.StateEffect.define();
const marks = cm.StateField.define({
  create: () => Decoration.none,
  update: (marks, { effects, changes }) =>
    effects.find((effect) => effect.is(setMarks))?.value ?? marks.map(changes),
  provide: (field) => EditorView.decorations.from(field),
});

/** A line has the same class here as in a listing. */
const LINE = Decoration.line({ class: "line" });
const lines = EditorView.decorations.of((view) =>
  Decoration.set(view.viewportLineBlocks.map(({ from }) => LINE.range(from))),
);

/** To type over a selection, Chromium would make inline styles, which the page's policy refuses. */
const typeOver = EditorView.domEventHandlers({
  beforeinput({ inputType, data }, view) {
    if (inputType !== "insertText" || !data || view.state.selection.main.empty) return false;
    view.dispatch(view.state.replaceSelection(data), {
      userEvent: "input.type",
      scrollIntoView: true,
    });
    return true;
  },
});

const EXTENSIONS = [
  cm.lineNumbers(),
  cm.highlightActiveLineGutter(),
  cm.highlightSpecialChars({
    addSpecialChars: /\p{Cf}/u,
    render: (code) => h("span.unseen", visible(String.fromCodePoint(code))),
  }),
  cm.history(),
  cm.bracketMatching(),
  cm.search({ top: true }),
  cm.syntaxHighlighting(COLOURS),
  cm.keymap.of([...cm.defaultKeymap, ...cm.historyKeymap, ...cm.searchKeymap]),
  EditorView.lineWrapping,
  EditorView.contentAttributes.of({ "aria-label": "The file's text" }),
  lines,
  marks,
  conflicts,
  typeOver,
];

export const stateOf = (name, text) =>
  cm.EditorState.create({ doc: text, extensions: [EXTENSIONS, LANGUAGES[languageOf(name)]] });

/** Where a mistake is. The server counts a line's characters, and the editor its UTF-16 units. */
function offsetOf(doc, { line, column }) {
  const { from, text } = doc.line(Math.min(line, doc.lines));
  const before = Array.from(text).slice(0, column - 1);
  return from + before.join("").length;
}

function marksOf(doc, mistake) {
  const at = offsetOf(doc, mistake);
  const line = doc.lineAt(at);
  const word = doc.sliceString(at, line.to).match(/^\s*\S+/)?.[0];
  const tone = mistake.severity === "error" ? "bad" : "warn";
  const attributes = { title: visible(mistake.message) };
  return [
    Decoration.line({ class: `faulty ${tone}`, attributes }).range(line.from),
    word ? Decoration.mark({ class: "fault" }).range(at, at + word.length) : [],
  ].flat();
}

/** `changed` gets each new state of the open file, and whether its text is new. */
export function textEditor(signal, changed) {
  const view = new EditorView({
    dispatchTransactions(transactions) {
      view.update(transactions);
      const isEdit = transactions.some((each) => each.docChanged);
      changed(view.state, isEdit);
    },
  });
  signal.addEventListener("abort", () => view.destroy());
  return {
    element: h("div.code.editable", view.dom),
    open(state) {
      if (state === view.state) return;
      view.setState(state);
      view.dispatch({ scrollIntoView: true });
    },
    mark(mistakes) {
      const all = mistakes.flatMap((mistake) => marksOf(view.state.doc, mistake));
      view.dispatch({ effects: setMarks.of(Decoration.set(all, true)) });
    },
    goTo(mistake) {
      const anchor = offsetOf(view.state.doc, mistake);
      const effects = EditorView.scrollIntoView(anchor, { y: "nearest", yMargin: 120 });
      view.dispatch({ selection: { anchor }, effects });
      view.focus();
    },
  };
}
