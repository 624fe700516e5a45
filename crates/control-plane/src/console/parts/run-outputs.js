// What came out of a run: its files, and what it printed.

import { download } from "../api.js";
import { h } from "../dom.js";
import { bytes } from "../format.js";
import { action } from "./dialog.js";
import { badge, card, note, notice, table } from "./layout.js";
import { long } from "./long.js";

const MOST_CHARACTERS = 10_000;
/** The most files that a run's record lists. */
const MOST_LISTED = 1000;

const fetchWithheld = (id, { path, patch, sha256 }) => ({
  title: "Download a withheld file",
  text: "It may harm whoever opens it. It is saved under its hash, and the log records that.",
  verb: "Download",
  act: () =>
    download(`quarantine/${id}/content`, { path, patch }, `${sha256.slice(0, 16)}.withheld`),
});

export function outputs({ id, result }, isAdmin) {
  const finding = ({ kind, detail, place }) =>
    h("div", badge("warn", kind), " ", long(detail), " ", h("span.muted", place));
  const columns = {
    File: (file) => h("code", { title: `SHA-256 ${file.sha256}` }, long(file.path)),
    Size: (file) => h("span.id", bytes(file.bytes)),
    Fate: (file) => (file.released ? badge("good", "released") : badge("bad", "withheld")),
    Findings: (file) => file.findings.map(finding),
    "": (file) => isAdmin && file.quarantined && action(fetchWithheld(id, file)),
  };
  const files = result.outputs.toSorted((a, b) => a.released - b.released);
  return (
    files.length > 0 &&
    card(
      "Outputs",
      table(files, columns, null, { most: 15 }),
      files.length >= MOST_LISTED && note("A run's record lists 1,000 files. There may be more."),
    )
  );
}

/** `printed` is the result that the run's node gave, or `{ failure }`. */
export function streams({ stdout, stderr, truncated, failure }) {
  const stream = ([name, text]) =>
    text && [
      h("h3", name),
      h("pre.terminal", { key: name }, long(text, { most: MOST_CHARACTERS, fromEnd: true })),
    ];
  if (failure) return card("Printed", notice("warn", `Cannot tell: ${failure}`));
  if (!stdout && !stderr)
    return card(
      "Printed",
      note("Nothing is kept. A node keeps it for a while, for runs in the background."),
    );
  return card(
    "Printed",
    truncated && notice("warn", "Cut: the task printed more than its node keeps."),
    Object.entries({ stdout, stderr }).map(stream),
  );
}
