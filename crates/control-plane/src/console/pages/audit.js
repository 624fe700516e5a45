// Searches the audit log.

import { get, parameters } from "../api.js";
import { fill, h, link } from "../dom.js";
import { words } from "../format.js";
import { KINDS, description, kind } from "../parts/events.js";
import { field, heading, table, time } from "../parts/layout.js";
import { PAGE_SIZE, paged } from "../parts/paging.js";

export default function audit(root, { query, signal }) {
  const narrow = (name, value) =>
    value &&
    h(
      "a.quiet",
      { href: `#/audit?${parameters({ ...query, before: null, [name]: value })}` },
      value,
    );
  const columns = {
    "Time (UTC)": (record) => time(record.time),
    Kind: kind,
    What: (record) => h("div.clamp", description(record)),
    Task: (record) => narrow("task", record.task),
    Caller: (record) => narrow("caller", record.caller),
    Node: (record) => h("code.id", narrow("node", record.node)),
    Run: ({ run }) => run && h("code.id", { title: run }, link(`runs/${run}`, `…${run.slice(-6)}`)),
  };
  const load = async () => {
    const [since, until] = [query.since, query.until].map((minute) => minute && `${minute}Z`);
    const { records, next } = await get("audit", { ...query, since, until, limit: PAGE_SIZE });
    return { entries: records, next };
  };
  const render = (records) => table(records, columns, "No record matches.");
  fill(
    root,
    heading("Audit log", link("audit/shadows", "Shadow forbids")),
    filters(query),
    paged({ section: "audit", query, signal, load, render }),
  );
}

function filters(query) {
  const input = (label, name, type) => field(label, h("input", { name, type, value: query[name] }));
  const option = (name) => h("option", { value: name, selected: name === query.kind }, words(name));
  const onsubmit = (event) => {
    event.preventDefault();
    location.hash = `#/audit?${parameters(Object.fromEntries(new FormData(event.target)))}`;
  };
  return h(
    "form.card.row",
    { onsubmit },
    field(
      "Kind",
      h(
        "select",
        { name: "kind" },
        h("option", { value: "" }, "any"),
        Object.keys(KINDS).map(option),
      ),
    ),
    [input("Task", "task"), input("Caller", "caller"), input("Node", "node"), input("Run", "run")],
    [input("From (UTC)", "since", "datetime-local"), input("Until", "until", "datetime-local")],
    h("button.primary", "Search"),
  );
}
