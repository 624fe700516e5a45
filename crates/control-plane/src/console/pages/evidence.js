// What is kept for an inquiry: runs' files, withheld outputs, and the fleet's signed report.

import { download, get, remove } from "../api.js";
import { fill, h, link } from "../dom.js";
import { bytes, count } from "../format.js";
import { action } from "../parts/dialog.js";
import {
  attempt,
  badge,
  card,
  digest,
  facts,
  field,
  heading,
  later,
  live,
  nodeLink,
  note,
  notice,
  runLink,
  select,
  table,
  time,
  unanswered,
} from "../parts/layout.js";
import { long } from "../parts/long.js";

const MOST_ENTRIES = 1000;
/** A browser holds a download whole before it saves it. */
const LARGEST_DOWNLOAD = 1 << 30;
const PERIODS = { 1: "The last day", 7: "The last week", 30: "The last 30 days" };

export default function evidence(root, { may, signal }) {
  const fromNodes = (route, render) =>
    live({ signal, load: () => get(route), render, every: 10_000, patience: 20_000 });
  fill(
    root,
    heading("Evidence"),
    may("admin") && [fromNodes("kept", keptFiles), fromNodes("quarantine/survey", withheld)],
    report(),
  );
}

function keptFiles(answer) {
  const columns = {
    Evidence: ({ id }) => h("code.id", link(`evidence/${id}`, id)),
    "Kept (UTC)": (kept) => time(kept.time),
    Run: ({ run }) => runLink(run),
    Task: ({ task }) => task,
    Caller: ({ caller }) => caller,
    By: ({ by }) => by,
    Size: (kept) => [bytes(kept.bytes), kept.incomplete > 0 && [" ", badge("warn", "not whole")]],
  };
  const empty = "No node that answered has any. Keep a run's files from its page, while it runs.";
  return card(
    "Kept files",
    unanswered(answer.unanswered),
    table(answer.kept.toReversed(), columns, empty, { most: 25 }),
  );
}

function withheld(answer) {
  const columns = {
    Run: ({ run }) => h("code", link(`runs/${run}`, run)),
    Files: ({ files }) => count(files),
    Size: (row) => bytes(row.bytes),
  };
  const rows = answer.runs.toReversed().map((row) => ({ ...row, id: row.run }));
  return card(
    "Withheld outputs",
    unanswered(answer.unanswered),
    table(rows, columns, "No node that answered has any.", { most: 25 }),
  );
}

function report() {
  const outcome = h("div");
  const period = select("days", PERIODS);
  const format = select("format", { html: "A page to read", json: "JSON" });
  const onsubmit = attempt(outcome, () => {
    const since = new Date(Date.now() - period.value * 86_400_000).toISOString();
    return download("evidence", { since, format: format.value }, `fleet-report.${format.value}`);
  });
  return card(
    "The fleet's report",
    note("A signed account of what the adversarial suite found on each node over a period."),
    h(
      "form.row.brief",
      { onsubmit },
      field("Period", period),
      field("Form", format),
      h("button", "Download the report"),
    ),
    outcome,
  );
}

/** The files that were kept of one run. They cannot change. */
export function keptRun(root, { id }) {
  const render = ({ kept, entries }) =>
    h(
      "div.stack",
      heading("Evidence", h("code.muted", kept.id), actions(kept)),
      about(kept),
      listing(entries),
    );
  fill(root, later(get(`kept/${id}`), render));
}

const actions = (kept) =>
  h(
    "div.toolbar",
    kept.bytes <= LARGEST_DOWNLOAD &&
      action({
        title: "Download the evidence",
        text: "It is a tar archive of files that may be hostile. The log records that you fetched it.",
        verb: "Download",
        act: () => download(`kept/${kept.id}/archive`, {}, `evidence-${kept.id}.tar`),
      }),
    action({
      title: "Remove the evidence",
      text: "Its node destroys these files. The log keeps their archive's hash.",
      verb: "Remove",
      danger: true,
      async act() {
        await remove(`kept/${kept.id}`);
        location.hash = "#/evidence";
      },
    }),
  );

const about = (kept) =>
  card(
    null,
    facts({
      Run: h("code", link(`runs/${kept.run}`, kept.run)),
      Task: kept.task,
      Caller: kept.caller,
      Node: nodeLink(kept.node),
      "Kept (UTC)": time(kept.time),
      By: kept.by,
      Size: bytes(kept.bytes),
      "SHA-256 of the archive": h("code.digest", kept.sha256),
    }),
    !kept.frozen && notice("warn", "The run was not frozen, so its files may have been changing."),
    kept.incomplete > 0 &&
      notice("warn", `Entries that were cut, unreadable or left out: ${count(kept.incomplete)}.`),
    kept.bytes > LARGEST_DOWNLOAD &&
      note("It is too large for a browser: use “stockade kept fetch”."),
  );

function listing(entries) {
  const columns = {
    Path: ({ path, target }) => h("code", long(path), target && [" → ", long(target)]),
    Kind: ({ kind }) => kind,
    Size: (entry) => entry.kind === "file" && h("span.id", bytes(entry.bytes)),
    "SHA-256": ({ sha256 }) => digest(sha256),
    "In the archive": ({ member, note }) => [
      member && h("code", member),
      note && [" ", badge("warn", note)],
    ],
  };
  const body = h("div.stack");
  const show = (text) => {
    const has = ({ path, sha256 }) => path.includes(text) || sha256?.startsWith(text);
    const found = entries.filter(has);
    fill(
      body,
      table(found.slice(0, MOST_ENTRIES), columns, "No entry matches."),
      found.length > MOST_ENTRIES &&
        note(`The first ${count(MOST_ENTRIES)} of ${count(found.length)}. Filter for the others.`),
    );
  };
  const search = h("input", {
    type: "search",
    placeholder: "Path or hash",
    "aria-label": "Filter",
    oninput: () => show(search.value.trim()),
  });
  show("");
  return card(null, h("div.heading", h("h2", "Files"), search), body);
}
