// The fleet at a glance: its totals, its activity over time, and its nodes.

import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { count, duration } from "../format.js";
import { chart } from "../parts/chart.js";
import { failsSuite, nodeGrid } from "../parts/grid.js";
import { card, heading, live } from "../parts/layout.js";

/** Each span of the charts: its number of steps, and the seconds of one. */
const SPANS = {
  "15m": [15, 60],
  "1h": [60, 60],
  "24h": [48, 1800],
  "7d": [56, 10_800],
  "30d": [60, 43_200],
};

export default function fleet(root, { query, signal }) {
  const span = Object.hasOwn(SPANS, query.span) ? query.span : "1h";
  const [steps, step] = SPANS[span];
  const since = () => new Date(Date.now() - (steps - 1) * step * 1000).toISOString();
  const choice = (name) =>
    h("a.tab", { href: `#/fleet?span=${name}`, "aria-current": name === span && "true" }, name);
  const grid = nodeGrid();
  const showNodes = (nodes) => (grid.show(nodes), totals(nodes));
  fill(
    root,
    heading("Fleet", h("div.tabs", Object.keys(SPANS).map(choice))),
    live({ signal, load: loadNodes, render: showNodes, every: 3000 }),
    live({
      signal,
      load: () => get("audit/summary", { since: since(), step }),
      render: charts,
      every: 5000,
    }),
    grid.element,
  );
}

/** Without the time at which each was last heard, which changes at every answer and is not shown. */
async function loadNodes() {
  const nodes = await get("nodes");
  nodes.forEach(({ report }) => delete report?.seen);
  return nodes;
}

function totals(all) {
  const nodes = all.filter((node) => node.state !== "revoked");
  const ready = nodes.filter((node) => node.state === "ready");
  const tested = nodes.filter((node) => node.report?.suite);
  const failing = tested.filter(failsSuite).length;
  const sum = (list, part) => list.reduce((total, node) => total + part(node), 0);
  const newest = nodes.reduce((most, node) => Math.max(most, node.report?.revision ?? 0), 0);
  const current = nodes.filter((node) => node.report?.revision === newest);
  const tile = (name, value, of, tone = "plain") =>
    h(`div.card.tile.${tone}`, h("h2", name), h("p", h("b", count(value)), " ", of));
  return h(
    "div.tiles",
    tile("Nodes ready", ready.length, `of ${count(nodes.length)}`),
    tile(
      "Tasks running",
      sum(nodes, (node) => node.running),
      `of ${count(sum(ready, (node) => node.report.facts.capacity))}`,
    ),
    tile(
      "Failing the suite",
      failing,
      `of ${count(tested.length)} tested`,
      failing > 0 ? "bad" : "plain",
    ),
    tile(
      newest > 0 ? `On revision ${newest}` : "On a revision",
      current.length,
      `of ${count(nodes.length)}`,
    ),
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
