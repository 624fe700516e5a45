// The fleet at a glance: its totals, its activity over time, and its nodes.

import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { count, duration } from "../format.js";
import { chart } from "../parts/chart.js";
import { action } from "../parts/dialog.js";
import { nodeGrid } from "../parts/grid.js";
import { invitations, invite } from "../parts/invitations.js";
import { card, heading, live, note, table } from "../parts/layout.js";
import { verify } from "../parts/node-actions.js";
import {
  isSilent,
  isUnfinished,
  loadNodes,
  someNodes,
  stoppedTasks,
  suiteTrouble,
} from "../parts/nodes.js";

/** Each span of the charts: its number of steps, and the seconds of one. */
const SPANS = {
  "15m": [15, 60],
  "1h": [60, 60],
  "24h": [48, 1800],
  "7d": [56, 10_800],
  "30d": [60, 43_200],
};

export default function fleet(root, { query, may, signal }) {
  const span = Object.hasOwn(SPANS, query.span) ? query.span : "1h";
  const [steps, step] = SPANS[span];
  const since = () => new Date(Date.now() - (steps - 1) * step * 1000).toISOString();
  const choice = (name) =>
    h("a.tab", { href: `#/fleet?span=${name}`, "aria-current": name === span && "true" }, name);
  const grid = nodeGrid();
  const showNodes = (nodes) => (grid.show(nodes), [totals(nodes), stopped(nodes)]);
  fill(
    root,
    heading(
      "Fleet",
      h("div.tabs.spans", Object.keys(SPANS).map(choice)),
      may("admin") && h("div.toolbar", action(verify()), action(invite(), "Invite a node")),
    ),
    live({ signal, load: loadNodes, render: showNodes, every: 3000, alongside: [grid.element] }),
    live({
      signal,
      load: () => get("audit/summary", { since: since(), step }),
      render: charts,
      every: 5000,
    }),
    grid.element,
    may("admin") &&
      live({ signal, load: () => get("invitations"), render: invitations, every: 10_000 }),
  );
}

function totals(all) {
  const nodes = all.filter((node) => node.state !== "revoked");
  const ready = nodes.filter((node) => node.state === "ready");
  const failing = nodes.filter((node) => suiteTrouble(node) > 0).length;
  const isUnknown = (node) =>
    suiteTrouble(node) === 0 && (isSilent(node) || isUnfinished(node) || !node.report?.suite);
  const unknown = nodes.filter(isUnknown).length;
  const sum = (list, part) => list.reduce((total, node) => total + part(node), 0);
  const newest = nodes.reduce((most, node) => Math.max(most, node.report?.revision ?? 0), 0);
  const current = nodes.filter((node) => !isSilent(node) && node.report?.revision === newest);
  const tile = (name, value, of, tone = "plain") =>
    h(`div.card.tile.${tone}`, h("h2", name), h("p", h("b", count(value)), " ", of));
  return h(
    "div.tiles",
    tile(
      "Nodes ready",
      ready.length,
      `of ${count(nodes.length)}`,
      nodes.some(isSilent) ? "warn" : "plain",
    ),
    tile(
      "Tasks running",
      sum(nodes, (node) => node.running),
      `of ${count(sum(ready, (node) => node.report.facts.capacity))}`,
    ),
    tile(
      "Failing the suite",
      failing,
      `of ${count(nodes.length)}${unknown > 0 ? `, ${count(unknown)} not known` : ""}`,
      failing > 0 ? "bad" : "plain",
    ),
    tile(
      newest > 0 ? `On revision ${newest}` : "On a revision",
      current.length,
      `of ${count(nodes.length)}`,
    ),
  );
}

/** One row for all the nodes on which the same probe stops the same task. */
function stopped(nodes) {
  const stops = nodes
    .filter((node) => node.state !== "revoked")
    .flatMap((node) => stoppedTasks(node).map((stop) => ({ ...stop, node: node.id })));
  const rows = [...Map.groupBy(stops, ({ task, probe }) => `${task} ${probe}`).values()];
  const columns = {
    Task: ([{ task }]) => task,
    Probe: ([{ probe }]) => h("code.denied", probe),
    "Stopped on": (row) => someNodes(row.map(({ node }) => node)),
  };
  return (
    rows.length > 0 &&
    card(
      "Stopped tasks",
      note("A probe escaped under their grant, so these nodes refuse to run them."),
      table(rows, columns, null, { most: 5 }),
    )
  );
}

function charts(points) {
  const total = (key) => h("span.muted", count(points.reduce((sum, point) => sum + point[key], 0)));
  const runs = [
    { key: "runs", name: "started", tone: "busy" },
    { key: "refused", name: "refused", tone: "warn" },
  ];
  const starts = [
    { key: "start_ms_p50", name: "median", tone: "busy" },
    { key: "start_ms_p95", name: "95th percentile", tone: "warn" },
  ];
  return h(
    "div.charts",
    card(["Runs", total("runs")], chart({ points, series: runs, format: count })),
    card(
      ["Denials", total("denials")],
      chart({ points, series: [{ key: "denials", name: "denials", tone: "bad" }], format: count }),
    ),
    card("Start time", chart({ points, series: starts, format: duration, lines: true })),
  );
}
