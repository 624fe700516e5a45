// Searches the audit log.

import { get, parameters } from "../api.js";
import { fill, h, link } from "../dom.js";
import { words } from "../format.js";
import { KINDS, description, kind } from "../parts/events.js";
import { filters } from "../parts/filters.js";
import { heading, runLink, table, time } from "../parts/layout.js";
import { PAGE_SIZE, paged } from "../parts/paging.js";

const sentence = (name) => words(name).replace(/./, (first) => first.toUpperCase());

const CHOICES = [
  {
    label: "Time",
    name: "since",
    options: {
      "15m": "The last 15 minutes",
      "1h": "The last hour",
      "24h": "The last day",
      "7d": "The last week",
    },
  },
  {
    label: "Kind",
    name: "kind",
    many: true,
    options: {
      refused: "Everything refused",
      ...Object.fromEntries(Object.keys(KINDS).map((name) => [name, sentence(name)])),
    },
  },
];

const FIELDS = [
  ...["task", "team", "caller", "node", "run", "host", "secret"].map((name) => ({
    label: sentence(name),
    name,
  })),
  { label: "From (UTC)", name: "since", type: "datetime-local" },
  { label: "Until (UTC)", name: "until", type: "datetime-local" },
];

/** A field gives its time without a zone. */
const inUtc = (value) => (/T\d\d:\d\d(:\d\d)?$/.test(value) ? `${value}Z` : value);

export default function audit(root, { query, may, signal }) {
  const narrow = (name, value) =>
    value &&
    h(
      "a.quiet",
      { href: `#/audit?${parameters({ ...query, before: null, [name]: value })}` },
      value,
    );
  const seesRules = may("view", "author");
  const columns = {
    "Time (UTC)": (record) => time(record.time),
    Kind: kind,
    What: (record) => description(record, seesRules && record.revision),
    Task: (record) => narrow("task", record.task),
    Caller: ({ caller, source }) => [
      narrow("caller", caller),
      source && [" ", h("span.label.id", source)],
    ],
    Node: ({ node }) => node && h("code.id", narrow("node", node)),
    Run: ({ run }) => run && runLink(run),
  };
  const load = async () => {
    const [since, until] = [query.since, query.until].map(inUtc);
    const { records, next } = await get("audit", { ...query, since, until, limit: PAGE_SIZE });
    return { entries: records, next };
  };
  const render = (records) => table(records, columns, "No record matches.");
  fill(
    root,
    heading("Audit log", h("div.toolbar", link("audit/shadows", "Shadow forbids"))),
    filters({ section: "audit", query, choices: CHOICES, fields: FIELDS }),
    paged({ section: "audit", query, signal, load, render }),
  );
}
