// What the server makes of a draft.

import { h } from "../dom.js";
import { plural } from "../format.js";
import { changes } from "../parts/changes.js";
import { badge } from "../parts/layout.js";

export const isError = (mistake) => mistake.severity === "error";

/** `goTo` gets the mistake that is clicked. */
export function report({ mistakes, tests_passed: passed, difference, too_old: tooOld }, goTo) {
  const errors = mistakes.filter(isError).length;
  const warnings = mistakes.length - errors;
  const entry = (mistake) =>
    h(
      `button.notice.${isError(mistake) ? "bad" : "warn"}`,
      { onclick: () => goTo(mistake) },
      h("code", `${mistake.file}:${mistake.line}:${mistake.column}`),
      h("div", mistake.message),
      mistake.hint && h("div.muted", mistake.hint),
    );
  return [
    h(
      "div.words",
      errors > 0 ? badge("bad", plural(errors, "error")) : badge("good", "valid"),
      warnings > 0 && badge("warn", plural(warnings, "warning")),
      passed > 0 && badge("good", `${plural(passed, "test")} passed`),
    ),
    mistakes.map(entry),
    tooOld &&
      h(
        "div.notice.warn",
        `Too old for this draft, so they would take no runs: ${tooOld.join(", ")}`,
      ),
    difference && changes(difference),
  ];
}
