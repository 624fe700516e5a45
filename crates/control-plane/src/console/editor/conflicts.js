// Shows the two versions that a merge has left in a file, with buttons to choose between them.

import { h } from "../dom.js";
import { Decoration, EditorView, StateField, WidgetType } from "../vendor/codemirror.js";

const MARKS = ["<<<<<<< ", "=======", ">>>>>>> "];

/** For each conflict, the three lines that mark its start, its middle and its end. */
function find(doc) {
  const found = [];
  let [marks, number] = [[], 0];
  for (const text of doc.iterLines()) {
    number += 1;
    if (text.startsWith(MARKS[0])) marks = [];
    if (text.startsWith(MARKS[marks.length])) marks.push(doc.line(number));
    if (marks.length === MARKS.length) found.push(marks.splice(0));
  }
  return found;
}

class Choice extends WidgetType {
  eq() {
    return true;
  }

  toDOM(view) {
    const settle = (choose) => () => {
      const { doc } = view.state;
      const at = view.posAtDOM(element);
      const [start, middle, end] = find(doc).find(([start]) => start.from === at);
      const between = (above, below) => doc.sliceString(above.to + 1, below.from);
      const insert = choose(between(start, middle), between(middle, end));
      const changes = { from: at, to: Math.min(end.to + 1, doc.length), insert };
      view.dispatch({ changes, selection: { anchor: at } });
      view.focus();
    };
    const element = h(
      "div.choice",
      h("button", { onclick: settle((mine) => mine) }, "Keep mine"),
      h("button", { onclick: settle((_, theirs) => theirs) }, "Keep theirs"),
      h("button", { onclick: settle((mine, theirs) => mine + theirs) }, "Keep both"),
    );
    return element;
  }
}

function decorate({ doc }) {
  const ranges = [];
  for (const [start, middle, end] of find(doc)) {
    ranges.push(
      Decoration.widget({ widget: new Choice(), block: true, side: -1 }).range(start.from),
    );
    for (let number = start.number; number <= end.number; number++) {
      const side = number < middle.number ? "mine" : "theirs";
      if (number !== middle.number)
        ranges.push(Decoration.line({ class: side }).range(doc.line(number).from));
    }
  }
  return Decoration.set(ranges, true);
}

export const conflicts = StateField.define({
  create: decorate,
  update: (old, { docChanged, newDoc }) => (docChanged ? decorate({ doc: newDoc }) : old),
  provide: (field) => EditorView.decorations.from(field),
});
