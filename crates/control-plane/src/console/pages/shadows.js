// Sums up what the forbids with @shadow would have denied.

import { get } from "../api.js";
import { fill, h, link } from "../dom.js";
import { count } from "../format.js";
import { total } from "../parts/events.js";
import { card, heading, later, nothing, table, time } from "../parts/layout.js";

const DAYS = 7;
const MOST_RECORDS = 10_000;
const MOST_ROWS = 200;
const ON_PATHS = ["read", "write", "execute"];

export default function shadows(root) {
  fill(root, heading("Shadow forbids"), later(load(), render));
}

async function load() {
  const since = new Date(Date.now() - DAYS * 86_400_000).toISOString();
  const records = [];
  let before;
  do {
    const page = await get("audit", { kind: "shadow", since, before, limit: 1000 });
    records.push(...page.records);
    before = page.next;
  } while (before && records.length < MOST_RECORDS);
  return { records, isCut: Boolean(before) };
}

// Each row is a list of like records, the newest first.
const COLUMNS = {
  Times: (row) => count(total(row)),
  Task: ([{ task }]) => task,
  "Would deny": ([{ action, resource }]) => [
    h("code", action, " ", resource),
    ON_PATHS.includes(action) &&
      h("div.muted", "Only the grant is known, not whether the task used it."),
  ],
  Callers: (row) => count(new Set(row.map(({ caller }) => caller)).size),
  "Last (UTC)": ([record]) => link(`runs/${record.run}`, time(record.time)),
};

function render({ records, isCut }) {
  const hits = records.flatMap((record) => record.shadowed.map((rule) => ({ ...record, rule })));
  if (hits.length === 0) return nothing(`No shadow forbid has matched in the last ${DAYS} days.`);
  const scope = isCut ? `The newest ${count(records.length)} records` : `The last ${DAYS} days`;
  const byRule = Map.groupBy(hits, ({ rule }) => rule);
  return h(
    "div.stack",
    h("p.muted", `${scope}. All of this was allowed. Requests inside a tunnel are not seen.`),
    Array.from(byRule, ([rule, own]) => ofRule(rule, own)),
  );
}

function ofRule(rule, hits) {
  const alike = Map.groupBy(hits, (hit) => JSON.stringify([hit.task, hit.action, hit.resource]));
  const rows = Array.from(alike.values()).sort((a, b) => total(b) - total(a));
  const runs = new Set(hits.map(({ run }) => run)).size;
  return card(
    `${rule}: ${count(total(hits))} in ${count(runs)} ${runs === 1 ? "run" : "runs"}`,
    table(rows.slice(0, MOST_ROWS), COLUMNS),
    rows.length > MOST_ROWS &&
      nothing(`${count(rows.length - MOST_ROWS)} more: see “stockade policy replay”.`),
  );
}
