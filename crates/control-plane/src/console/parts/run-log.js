// The cards that tell what a run did, from its records in the audit log.

import { h, link } from "../dom.js";
import { bytes, count, duration, plural } from "../format.js";
import { PLACES, description, isCredential, kind, rulesOf, summed, total } from "./events.js";
import { badge, card, digest, note, table } from "./layout.js";
import { logged, loggedCommand } from "./long.js";

const STARTS = ["program", "program_attempt"];

const operations = (records, ...names) =>
  records.filter(({ operation }) => names.includes(operation));

const since = (first) => (record) =>
  h("time", `+${duration(Math.max(0, new Date(record.time) - new Date(first.time)))}`);

const counted = (title, text) => [title, h("span.muted", text)];

/** The log counts each attempt, and a result lists each different denial once. */
export function denials({ run, records, isWhole, now }, revision) {
  const listed = run.result?.denials ?? [];
  const withoutContext = (records ?? [])
    .filter(({ kind }) => kind === "denial")
    .map((record) => ({ ...record, context: null }));
  const counts = summed(withoutContext);
  const rows = counts.length > 0 ? counts : listed;
  const attempts = Math.max(total(counts), now?.denials ?? 0);
  if (rows.length === 0 && attempts === 0) return null;
  const advice = ({ action, resource }) =>
    listed.find((each) => each.action === action && each.resource === resource)?.advice;
  const columns = {
    ...(rows === counts && { Times: (denial) => count(denial.count) }),
    Action: (denial) => badge("bad", denial.action),
    Resource: (denial) => h("code", logged(denial.resource)),
    Rule: (denial) =>
      denial.policies.length > 0
        ? rulesOf(denial.policies, denial, rows === counts && revision)
        : h("span.muted", "none"),
    Why: (denial) => [logged(denial.reason), advice(denial) && h("div.muted", advice(denial))],
  };
  const sum = attempts > 0 && `${count(attempts)} ${isWhole ? "in all" : "so far"}`;
  return card(
    counted("Denials", sum),
    table(rows, columns, "They are listed once the log or the result has them.", { most: 10 }),
    rows === listed && rows.length > 0 && note("Each is listed once, however often it happened."),
  );
}

export function credentials(records) {
  const found = records.filter(isCredential);
  const columns = {
    At: since(records[0]),
    What: ({ detail }) => badge("warn", detail),
    Where: ({ path }) => PLACES[path],
    Fate: ({ released }) =>
      released ? "Masked in the log only. Take it as exposed." : "It did not leave this way.",
  };
  return found.length > 0 && card("Credentials", table(found, columns));
}

export function programs(records) {
  const started = operations(records, ...STARTS);
  const omitted = operations(records, "programs_omitted").reduce(
    (sum, record) => sum + Number(record.arguments[0]),
    0,
  );
  const columns = {
    At: since(records[0]),
    Command: (record) => [
      h("code", loggedCommand(record.arguments)),
      record.operation === "program_attempt" && [" ", badge("warn", "start not confirmed")],
    ],
    File: ({ program }) => program && h("code.muted.file", logged(program)),
  };
  return (
    started.length > 0 &&
    card(
      counted("Programs", count(started.length + omitted)),
      table(started, columns, null, { most: 15 }),
      omitted > 0 && note(`${count(omitted)} more started after the log's limit for one run.`),
    )
  );
}

export function inputs(records) {
  const uploads = operations(records, "inputs").map((record) => record.inputs);
  const files = uploads.flatMap((upload) => upload.files);
  const omitted = uploads.reduce((sum, upload) => sum + upload.omitted, 0);
  const columns = {
    File: ({ path }) => h("code", logged(path)),
    Size: (file) => h("span.id", bytes(file.bytes)),
    "SHA-256": ({ sha256 }) => digest(sha256),
  };
  return (
    files.length > 0 &&
    card(
      counted("Inputs", count(files.length + omitted)),
      table(files, columns, null, { most: 10 }),
      omitted > 0 && note(`The log does not list the other ${plural(omitted, "file")}.`),
    )
  );
}

export function traffic({ records, now }) {
  const hosts = now?.traffic ?? records?.find(({ kind }) => kind === "run_ended")?.traffic ?? [];
  const columns = {
    Host: ({ host }) =>
      h(
        "code",
        records && host !== "(others)"
          ? link(`audit?host=${encodeURIComponent(host)}`, host)
          : host,
      ),
    Sent: (host) => h("span.id", bytes(host.sent_bytes)),
    Received: (host) => h("span.id", bytes(host.received_bytes)),
  };
  const rows = hosts.map((each) => ({ ...each, id: each.host }));
  rows.sort((a, b) => b.sent_bytes - a.sent_bytes);
  return (
    rows.length > 0 &&
    card(counted("Network", now && "so far"), table(rows, columns, null, { most: 10 }))
  );
}

/** Programs have a card of their own. */
export function timeline({ run, records, isCut }, revision) {
  const hasCard = ({ operation }) => [...STARTS, "programs_omitted"].includes(operation);
  const columns = {
    At: since(records[0]),
    Event: kind,
    What: (record) => [
      description(record, revision),
      record.kind === "admin" && h("span.muted", ` (${record.caller})`),
    ],
  };
  const rows = summed(records.filter((record) => !hasCard(record)));
  return card(
    "Timeline",
    table(rows, columns, "The log has nothing on this run yet.", { most: 30 }),
    isCut &&
      note(
        `This page reads the first ${count(records.length)} records. `,
        link(`audit?run=${run.id}`, "The rest is in the audit log →"),
      ),
  );
}
