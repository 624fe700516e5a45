// The lines in which one policy folder differs from another.

import { h } from "../dom.js";
import { count } from "../format.js";
import { badge, nothing } from "./layout.js";

const MOST_FILES = 100;
const MOST_LINES = 1000;
const KINDS = { "+": "div.added", "-": "div.removed", "@": "div.hunk", "\\": "div.hunk" };
const MORE = "see “stockade policy diff --text”";

export const textChanges = (files) =>
  files.length === 0
    ? nothing("No file changes.")
    : h(
        "div.stack.diffs",
        files.slice(0, MOST_FILES).map(file),
        files.length > MOST_FILES && nothing(`${count(files.length - MOST_FILES)} more: ${MORE}.`),
      );

function file({ old, new: name, hunks, form }) {
  const lines = hunks.split("\n").slice(0, -1);
  const isRenamed = old && name && old !== name;
  return h(
    "div.diff",
    h(
      "div.words",
      h("code", isRenamed ? `${old} → ${name}` : (name ?? old)),
      !old && badge("good", "added"),
      !name && badge("bad", "removed"),
      isRenamed && badge("plain", "renamed"),
      form && h("span.muted", form),
    ),
    lines.length > 0 &&
      h(
        "pre",
        lines.slice(0, MOST_LINES).map((line) => h(KINDS[line[0]] ?? "div", line)),
        lines.length > MOST_LINES &&
          h("div.hunk", `${count(lines.length - MOST_LINES)} more lines: ${MORE}`),
      ),
  );
}
