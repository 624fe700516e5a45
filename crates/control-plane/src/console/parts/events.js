// Says in a line what a record of the audit log is about.

import { h } from "../dom.js";
import { command, count, duration, words } from "../format.js";
import { badge, rules, suiteVerdict } from "./layout.js";

const muted = (text) => text && h("span.muted", " ", text);
const times = (record) => record.count > 1 && muted(`× ${count(record.count)}`);

const decided = (record, revision) => [
  h("code", record.action, " ", record.resource),
  times(record),
  " ",
  record.policies.length > 0
    ? [muted("by "), rules(record.policies, revision)]
    : muted(record.reason),
  record.shadowed && [muted("would be denied by "), rules(record.shadowed, revision)],
];

const act = (record) => [words(record.action), muted(record.detail), times(record)];

function ended({ status, exit_code: code, message, usage }) {
  return [
    status === "exited" ? `exit ${code}` : status,
    ` after ${duration(usage.wall_ms)}`,
    muted(message),
  ];
}

/** Each kind's tone, and its description. */
export const KINDS = {
  run_started: ["busy", ({ request }) => h("code", command(request.argv))],
  run_ended: ["plain", ended],
  run_refused: [
    "bad",
    ({ request, message }) => [h("code", command(request.argv)), muted(message)],
  ],
  decision: ["good", decided],
  denial: ["bad", decided],
  limit: ["warn", ({ limit }) => words(limit)],
  finding: [
    "warn",
    (record) => [h("code", record.path), ` ${record.finding}`, muted(record.detail)],
  ],
  operation: ["plain", (record) => h("code", record.operation, " ", command(record.arguments))],
  suite: [
    "plain",
    ({ verdict, failures }) => [
      suiteVerdict(verdict),
      muted(failures.map(({ id }) => id).join(", ")),
    ],
  ],
  admin: ["plain", act],
  refusal: ["bad", act],
};

export const kind = (record) => badge(KINDS[record.kind]?.[0], record.kind);

/** With `revision`, the rules that it names are links. */
export const description = (record, revision) =>
  KINDS[record.kind]?.[1](record, revision) ?? JSON.stringify(record);
