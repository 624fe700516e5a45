// Says in a line what a record of the audit log is about.

import { h } from "../dom.js";
import { count, duration, plural, words } from "../format.js";
import { badge, digest, rules, suiteVerdict } from "./layout.js";
import { logged, loggedCommand, long } from "./long.js";
import { outcomeText } from "./outcome.js";

/** What a finding has as its `path` if it is about no file. */
export const PLACES = {
  "(command)": "a command line",
  "(request)": "a request",
  "(stdout)": "standard output",
  "(stderr)": "standard error",
};

const muted = (text) => text && h("span.muted", " ", text);
const times = (record) => record.count > 1 && muted(`× ${count(record.count)}`);

/** A record names its revision only if that came during its run. */
export const rulesOf = (ids, record, revision) =>
  rules(ids, revision && (record.revision ?? revision));

const decided = (record, revision) => [
  h("code", record.action, " ", logged(record.resource)),
  record.context?.query && h("code.muted", "?", logged(record.context.query)),
  times(record),
  " ",
  record.policies.length > 0
    ? [muted("by "), rulesOf(record.policies, record, revision)]
    : muted(logged(record.reason)),
  record.shadowed && [muted("would be denied by "), rulesOf(record.shadowed, record, revision)],
];

const act = (record) => [
  words(record.action),
  record.detail !== record.run && muted(logged(record.detail)),
  times(record),
];

const ended = (record) => [
  `${outcomeText(record)} after ${duration(record.usage.wall_ms)}`,
  muted(logged(record.message)),
];

export const isCredential = ({ kind, finding, path }) =>
  kind === "finding" && finding === "secret" && Object.hasOwn(PLACES, path);

const found = (record) =>
  isCredential(record)
    ? ["a credential in ", PLACES[record.path], muted(logged(record.detail))]
    : [
        h("code", logged(record.path)),
        ` ${record.finding}, ${record.released ? "released" : "withheld"}`,
        muted(logged(record.detail)),
      ];

function operated({ operation, arguments: argv, inputs }) {
  if (inputs) return `${plural(inputs.files.length + inputs.omitted, "input file")}`;
  if (operation === "kept") return ["kept ", h("code", argv[0]), " ", digest(argv[1])];
  return [words(operation), " ", h("code", loggedCommand(argv))];
}

/** Each kind's tone, and its description. */
export const KINDS = {
  run_started: ["busy", ({ request }) => h("code", loggedCommand(request.argv))],
  run_ended: ["plain", ended],
  run_refused: [
    "bad",
    ({ request, message }) => [h("code", loggedCommand(request.argv)), muted(logged(message))],
  ],
  decision: ["good", decided],
  denial: ["bad", decided],
  limit: ["warn", ({ limit }) => words(limit)],
  finding: ["warn", found],
  operation: ["plain", operated],
  suite: [
    "plain",
    ({ verdict, failures }) => [
      suiteVerdict(verdict),
      muted(long(failures.map(({ id }) => id).join(", "))),
    ],
  ],
  admin: ["plain", act],
  refusal: ["bad", act],
};

export const kind = (record) => badge(KINDS[record.kind]?.[0], record.kind);

/** With its run's `revision`, the rules that it names are links. */
export const description = (record, revision) =>
  KINDS[record.kind]?.[1](record, revision) ?? long(JSON.stringify(record));

/** The records, with the repeats of each decision counted into its first. */
export function summed(records) {
  const likeness = ({ seq, kind, action, resource, context, policies, reason, revision }) =>
    policies ? JSON.stringify([kind, action, resource, context, policies, reason, revision]) : seq;
  return Array.from(Map.groupBy(records, likeness).values(), (alike) =>
    alike.length > 1 ? { ...alike[0], count: total(alike) } : alike[0],
  );
}

export const total = (records) => records.reduce((sum, record) => sum + record.count, 0);
