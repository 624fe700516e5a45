// One node: its host, what the suite found on it, and what may be done to it.

import { Refusal, get } from "../api.js";
import { fill, h, link } from "../dom.js";
import { count } from "../format.js";
import {
  badge,
  card,
  facts,
  heading,
  live,
  note,
  notice,
  suiteVerdict,
  table,
  time,
} from "../parts/layout.js";
import { long } from "../parts/long.js";
import { nodeActions } from "../parts/node-actions.js";
import {
  cell,
  isSilent,
  labelList,
  loadNodes,
  standing,
  stoppedTasks,
  verdicts,
} from "../parts/nodes.js";

/** The most failed probes that a node reports. */
const MOST_FAILURES = 20;

export default function node(root, { id, may, signal }) {
  async function load() {
    const found = (await loadNodes()).find((each) => each.id === id);
    const hint = "If it was removed, the audit log still has its records.";
    if (!found) throw new Refusal(404, { message: `the fleet has no ${id}`, hint });
    const { records } = await get("audit", { kind: "suite", node: id, limit: 1 });
    return { node: found, counts: records[0]?.pass?.counts };
  }
  const render = ({ node, counts }) => [
    heading("Node", h("code.muted", id), may("admin") && nodeActions(node)),
    overview(node, may),
    suite(node, counts),
  ];
  fill(root, live({ signal, load, render, every: 3000 }));
}

function overview(node, may) {
  const { facts: host, revision, transport } = node.report ?? {};
  const name = revision && `Revision ${revision}`;
  return card(
    null,
    facts({
      State: standing(node),
      Labels: labelList(node) || "none",
      Tasks: host && !isSilent(node) ? `${node.running} of ${host.capacity}` : null,
      Policy: name && (may("view", "author") ? link(`policies/${revision}`, name) : name),
    }),
    host &&
      facts({
        Host: host.hostname,
        Stockade: host.version,
        Link: transport?.toUpperCase(),
        Linux: host.kernel,
        Landlock: `ABI ${host.enforcement.landlock_abi}`,
        cgroups: host.enforcement.cgroups,
        seccomp: host.enforcement.seccomp ? "on" : "off",
        Features: host.features?.join(", "),
      }),
    h(
      "div.words",
      link(`runs?node=${node.id}`, "Its runs →"),
      link(`audit?node=${node.id}`, "Its audit log →"),
    ),
  );
}

const FAILURES = {
  Probe: ({ id }) => h("code", id),
  Task: ({ task }) => task ?? h("span.muted", "built-in grant"),
  Verdict: ({ verdict }) => suiteVerdict(verdict),
  Why: ({ detail }) => long(detail),
};

const LEFT_OUT = {
  Probe: FAILURES.Probe,
  Task: FAILURES.Task,
  What: ({ what, for_lack_of_time: isLate }) => [
    long(what),
    isLate && [" ", badge("warn", "for lack of time")],
  ],
};

function suite(node, counts = {}) {
  const found = node.report?.suite;
  if (!found) return card("Suite", note("It has reported no pass yet."));
  const family = ([name, verdict]) => h("span", cell(verdict), name);
  const tally = Object.entries(counts).filter(([, number]) => number > 0);
  return card(
    "Suite",
    isSilent(node) && notice("warn", "The node is not answering. This is what it last reported."),
    facts({
      Verdict: isSilent(node) ? found.verdict : suiteVerdict(found.verdict),
      "Last pass (UTC)": time(found.time),
      Probes: tally.map(([verdict, number]) => `${count(number)} ${verdict}`).join(", ") || null,
    }),
    h("div.words.legend", Object.entries(verdicts(node)).map(family)),
    stoppedTasks(node).map(({ task, probe }) =>
      notice("bad", `It refuses the task ${task}, because of the probe ${probe}.`),
    ),
    found.failures.length > 0 && table(found.failures, FAILURES),
    found.failures.length >= MOST_FAILURES && note("A node reports only its first failures."),
    found.left_out?.length > 0 && [
      h("h3", "Left out"),
      table(found.left_out, LEFT_OUT, null, { most: 5 }),
    ],
  );
}
