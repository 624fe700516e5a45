// Nodes by probe family: what the adversarial suite last found on each. The worst come first.

import { fill, h, link } from "../dom.js";
import { count, dateAndTime } from "../format.js";
import { badge, nothing } from "./layout.js";

const PAGE_SIZE = 25;

const VERDICTS = {
  contained: { mark: "✓", tone: "good", trouble: 0 },
  unavailable: {
    mark: "(✓)",
    tone: "plain",
    trouble: 0,
    legend: "some probes unavailable on the host",
  },
  inconclusive: { mark: "?", tone: "warn", trouble: 3 },
  escaped: { mark: "✕", tone: "bad", trouble: 4 },
};
const STATES = {
  ready: "good",
  syncing: "busy",
  verifying: "busy",
  quarantined: "bad",
  cloned: "bad",
  backlogged: "warn",
  stalled: "warn",
  drained: "plain",
  offline: "warn",
  revoked: "plain",
};

const verdicts = (node) => node.report?.suite?.families ?? {};
const state = (node) => (node.cloned ? "cloned" : node.state);
const labels = (node) => Object.entries(node.labels).map((pair) => pair.join("="));

/** Whether some probe escaped or was inconclusive. */
export const failsSuite = (node) =>
  Object.values(verdicts(node)).some((verdict) => VERDICTS[verdict].trouble > 0);

/** What a node lacks of the lists that protect its host, if anything. */
function lists({ state, report }) {
  if (!report || state === "revoked") return undefined;
  const { unrestricted } = report.facts;
  if (!unrestricted) return "lists unknown";
  return unrestricted.length > 0 ? `no safe ${unrestricted.join(" or ")} list` : undefined;
}

function trouble(node) {
  if (node.state === "revoked") return -1;
  if (node.cloned) return 5;
  return Math.max(
    Number(node.state !== "ready"),
    ...Object.values(verdicts(node)).map((verdict) => VERDICTS[verdict].trouble),
  );
}

/** The grid's element, and `show` for each new list of nodes. The search and the page stay as they are. */
export function nodeGrid() {
  let [nodes, page] = [[], 0];
  const turn = (to) => ((page = to), draw());
  const search = h("input", {
    type: "search",
    placeholder: "Name, label, state or verdict",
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
    const empty =
      nodes.length > 0
        ? "No node matches."
        : "No node yet. Invite one with “stockade fleet invite”.";
    fill(body, found.length > 0 ? grid(found.slice(first, end), families) : nothing(empty));
    fill(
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
  const about = facts && `${facts.hostname}\nStockade ${facts.version}\nLinux ${facts.kernel}`;
  const finding = (family) => {
    const failures = suite.failures.filter((probe) => probe.family === family);
    const lines = failures.map((probe) => `${probe.id}: ${probe.detail}`);
    return [
      `${family}: ${suite.families[family]} at ${dateAndTime(suite.time)} UTC`,
      ...lines,
    ].join("\n");
  };
  return h(
    "tr",
    h(
      "td",
      h("code.id", { title: about }, link(`audit?node=${encodeURIComponent(node.id)}`, node.id)),
    ),
    h(
      "td",
      h(
        "div.words",
        badge(STATES[state(node)], state(node)),
        node.cloned && h("span.muted", `at ${node.cloned.addresses.join(" and ")}`),
        lists(node) && h("span.label", lists(node)),
      ),
    ),
    h(
      "td",
      h(
        "div.words",
        labels(node).map((label) => h("span.label", label)),
      ),
    ),
    h("td", revision),
    h("td.id", node.running, facts && h("span.muted", ` / ${facts.capacity}`)),
    families.map((family) =>
      h("td.family", verdicts(node)[family] && cell(verdicts(node)[family], finding(family))),
    ),
  );
}

const cell = (verdict, title) =>
  h(
    `span.cell.${VERDICTS[verdict].tone}`,
    { title, role: "img", "aria-label": verdict },
    VERDICTS[verdict].mark,
  );
