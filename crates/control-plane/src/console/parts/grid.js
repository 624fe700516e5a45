// Nodes by probe family: what the adversarial suite last found on each. The worst come first.

import { h, update } from "../dom.js";
import { count, dateAndTime } from "../format.js";
import { nodeLink, nothing } from "./layout.js";
import {
  VERDICTS,
  cell,
  isSilent,
  labelList,
  labels,
  lists,
  standing,
  state,
  suiteTrouble,
  verdicts,
} from "./nodes.js";

const PAGE_SIZE = 25;

function trouble(node) {
  if (node.state === "revoked") return -1;
  if (node.cloned) return 5;
  return Math.max(Number(node.state !== "ready"), suiteTrouble(node));
}

/** The grid's element, and `show` for each new list of nodes. The search and the page stay as they are. */
export function nodeGrid() {
  let [nodes, page] = [[], 0];
  const turn = (to) => ((page = to), draw());
  const search = h("input", {
    type: "search",
    placeholder: "Name, label, state, verdict or probe",
    "aria-label": "Filter",
    oninput: () => turn(0),
  });
  const [body, pager] = [h("div.scroll"), h("div.pager")];

  function draw() {
    const terms = search.value.toLowerCase().split(" ");
    const found = nodes.filter(({ text }) => terms.every((term) => text.includes(term)));
    page = Math.max(0, Math.min(page, Math.ceil(found.length / PAGE_SIZE) - 1));
    const [first, end] = [page * PAGE_SIZE, Math.min((page + 1) * PAGE_SIZE, found.length)];
    const families = [...new Set(nodes.flatMap((node) => Object.keys(verdicts(node))))].sort();
    const empty = nodes.length > 0 ? "No node matches." : "No node yet. Invite one.";
    update(body, found.length > 0 ? grid(found.slice(first, end), families) : nothing(empty));
    update(
      pager,
      h(
        "div.words.legend",
        Object.entries(VERDICTS).map(([name, { legend }]) => h("span", cell(name), legend ?? name)),
      ),
      found.length > PAGE_SIZE && [
        h("span.muted", `${count(first + 1)}–${count(end)} of ${count(found.length)}`),
        h("button", { disabled: first === 0, onclick: () => turn(page - 1) }, "Previous"),
        h("button", { disabled: end === found.length, onclick: () => turn(page + 1) }, "Next"),
      ],
    );
  }
  return {
    element: h(
      "section.card",
      h("div.heading", h("h2", "Nodes by probe family"), search),
      body,
      pager,
    ),
    show(list) {
      nodes = list.map((node) => ({ ...node, trouble: trouble(node), text: searchable(node) }));
      nodes.sort((a, b) => b.trouble - a.trouble);
      draw();
    },
  };
}

function searchable(node) {
  const { hostname, version, kernel } = node.report?.facts ?? {};
  return [
    node.id,
    state(node),
    lists(node),
    hostname,
    version,
    kernel,
    ...labels(node),
    ...Object.values(verdicts(node)),
    ...(node.report?.suite?.failures ?? []).map((probe) => probe.id),
  ]
    .join(" ")
    .toLowerCase();
}

function grid(nodes, families) {
  const head = ["Node", "State", "Labels", "Revision", "Tasks"].map((name) => h("th", name));
  return h(
    "table.grid",
    h(
      "thead",
      h(
        "tr",
        head,
        families.map((family) => h("th.family", family)),
      ),
    ),
    h(
      "tbody",
      nodes.map((node) => row(node, families)),
    ),
  );
}

function row(node, families) {
  const { facts, revision, suite } = node.report ?? {};
  const known = verdicts(node);
  const finding = (family) => {
    const failures = suite.failures.filter((probe) => probe.family === family);
    const lines = failures.map((probe) => `${probe.id}: ${probe.detail}`);
    return [
      `${family}: ${suite.families[family]} at ${dateAndTime(suite.time)} UTC`,
      ...lines,
    ].join("\n");
  };
  const load = facts && !isSilent(node) && [node.running, h("span.muted", ` / ${facts.capacity}`)];
  return h(
    "tr",
    { key: node.id },
    h("td", { title: facts?.hostname }, nodeLink(node.id)),
    h("td", standing(node)),
    h("td", labelList(node)),
    h("td", { "data-label": "Revision" }, revision),
    h("td.id", { "data-label": "Tasks" }, load),
    families.map((family) =>
      h(
        "td.family",
        { "data-label": family },
        known[family] && cell(known[family], finding(family)),
      ),
    ),
  );
}
