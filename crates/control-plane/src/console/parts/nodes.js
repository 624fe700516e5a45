// What is known of a node, in the words of the Fleet page and the node's own.

import { get } from "../api.js";
import { h } from "../dom.js";
import { dateAndTime, plural } from "../format.js";
import { badge, nodeLink } from "./layout.js";

const MOST_NAMED = 3;

export const VERDICTS = {
  contained: { mark: "✓", tone: "good", trouble: 0 },
  unavailable: {
    mark: "(✓)",
    tone: "plain",
    trouble: 0,
    legend: "some probes unavailable on the host",
  },
  inconclusive: { mark: "?", tone: "warn", trouble: 3 },
  escaped: { mark: "✕", tone: "bad", trouble: 4 },
  unknown: { mark: "–", tone: "plain", trouble: 0, legend: "not known now" },
};

const STATES = {
  ready: "good",
  syncing: "busy",
  verifying: "busy",
  quarantined: "bad",
  cloned: "bad",
  backlogged: "warn",
  stalled: "warn",
  offline: "warn",
};

/** A connected node's `seen` changes at every answer, and is not shown. */
export async function loadNodes() {
  const nodes = await get("nodes");
  for (const node of nodes) if (!isAway(node)) delete node.report?.seen;
  return nodes;
}

export const state = (node) => (node.cloned ? "cloned" : node.state);

export const isAway = (node) => ["offline", "revoked", "cloned"].includes(state(node));

/** Whether what it last reported may no longer hold. */
export const isSilent = (node) => isAway(node) || node.state === "stalled";

/** Each family's worst verdict. A silent node's failures still count, but its passes do not. */
export function verdicts(node) {
  const now = ([family, verdict]) => [
    family,
    isSilent(node) && VERDICTS[verdict].trouble === 0 ? "unknown" : verdict,
  ];
  return Object.fromEntries(Object.entries(node.report?.suite?.families ?? {}).map(now));
}

/** Above 0 if some probe escaped or was inconclusive. */
export const suiteTrouble = (node) =>
  Math.max(0, ...Object.values(verdicts(node)).map((verdict) => VERDICTS[verdict].trouble));

/** Whether no probe has failed, but some have not run yet under its revision. */
export const isUnfinished = (node) =>
  node.report?.suite?.verdict === "inconclusive" && suiteTrouble(node) === 0;

/** The tasks that a node refuses because a probe escaped under their grant. */
export const stoppedTasks = (node) =>
  Object.entries(node.report?.suite?.stopped ?? {}).map(([task, probe]) => ({ task, probe }));

export const labels = (node) => Object.entries(node.labels).map((pair) => pair.join("="));

export const labelList = (node) =>
  labels(node).length > 0 &&
  h(
    "div.words",
    labels(node).map((label) => h("span.label", label)),
  );

/** What a node lacks of the lists that protect its host, if anything. */
export function lists({ state, report }) {
  if (!report || state === "revoked") return undefined;
  const { unrestricted } = report.facts;
  if (!unrestricted) return "lists unknown";
  return unrestricted.length > 0 ? `no safe ${unrestricted.join(" or ")} list` : undefined;
}

/** Its state, with all that qualifies it. */
export function standing(node) {
  const seen = node.report?.seen;
  const remarks = [
    node.cloned && `at ${node.cloned.addresses.join(" and ")}`,
    node.state === "offline" && (seen ? `since ${dateAndTime(seen)} UTC` : "never connected"),
    stoppedTasks(node).length > 0 && `${plural(stoppedTasks(node).length, "task")} stopped`,
    !isSilent(node) && isUnfinished(node) && "some probes have not run yet",
    lists(node),
  ];
  return h(
    "div.words",
    badge(STATES[state(node)], state(node)),
    remarks.map((remark) => remark && h("span.label", remark)),
  );
}

/** The first few of some nodes. */
export const someNodes = (ids) =>
  h(
    "div.words",
    ids.slice(0, MOST_NAMED).map((id) => nodeLink(id)),
    ids.length > MOST_NAMED && h("span.muted", `and ${plural(ids.length - MOST_NAMED, "other")}`),
  );

export const cell = (verdict, title) =>
  h(
    `span.cell.${VERDICTS[verdict].tone}`,
    { title, role: "img", "aria-label": verdict },
    VERDICTS[verdict].mark,
  );
