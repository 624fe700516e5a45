// One run: what it was granted, what it did, what it was refused, and what came out.

import { get, post } from "../api.js";
import { fill, h, link } from "../dom.js";
import { bytes, command, duration } from "../format.js";
import { description, kind } from "../parts/events.js";
import { grant } from "../parts/grant.js";
import {
  badge,
  card,
  facts,
  heading,
  later,
  live,
  nothing,
  rules,
  suiteVerdict,
  table,
  time,
} from "../parts/layout.js";
import { outcome, requester } from "./runs.js";

const TIMELINE_LENGTH = 200;
const MOST_CHARACTERS = 100_000;

export default function run(root, { id, caller, may, signal }) {
  // These two cannot change, so each is asked for once.
  let granted, streams;
  const views = ({ task }) => caller.viewer_of?.some((team) => task.startsWith(`${team}/`));
  const load = async () => {
    const run = await get(`runs/${id}`);
    const { records, next } =
      may("view", "admin") || views(run)
        ? await get("audit", { run: id, order: "oldest", limit: TIMELINE_LENGTH })
        : {};
    return { run, records, next };
  };
  const render = ({ run, records, next }) => {
    const start = records?.find((record) => record.request);
    const revision =
      (may("view", "author") || views(run)) && (start?.request.revision ?? run.result?.revision);
    const isOwn = may("run", "delegate") && (run.caller.via ?? run.caller.name) === caller.name;
    if (revision && start?.grant) granted ??= grantOf(start);
    if (isOwn && run.result) streams ??= later(get(`runs/${id}/result`), printed);
    return [
      overview(run, start, revision),
      run.result?.denials.length > 0 && denials(run.result.denials, revision),
      h(
        "div.split.even",
        h(
          "div.stack",
          records &&
            timeline(
              records,
              revision,
              next && link(`audit?run=${id}`, "The rest is in the audit log →"),
            ),
          run.result && card("Outputs", outputs(run.result.outputs), streams),
        ),
        granted && card("Grant", granted),
      ),
    ];
  };
  fill(root, heading("Run", h("code.muted", id)), live({ signal, load, render, isFinal }));
}

/** The log can lag behind the result. */
const isFinal = ({ run, records, next }) =>
  run.result &&
  (!records || next || records.some(({ kind }) => kind === "run_ended" || kind === "run_refused"));

function overview({ task, caller, node, started, result }, start, revision) {
  const usage = result?.enforcement && result.usage;
  return card(
    null,
    facts({
      Outcome: outcome(result),
      Task: task,
      Caller: requester(caller),
      Node: node ? h("code", node) : null,
      Policy: revision ? link(`policies/${revision}`, `Revision ${revision}`) : null,
      "Started (UTC)": time(started),
      Took: usage && duration(usage.wall_ms),
      CPU: usage && duration(usage.cpu_ms),
      "Peak memory": usage && bytes(usage.peak_memory_bytes),
      "Node's suite": start?.suite && suiteVerdict(start.suite),
    }),
    start?.request.argv.length > 0 && h("pre.terminal.command", command(start.request.argv)),
    result?.message && h("p.notice.warn", result.message),
  );
}

/** The log has the limits that the run really got. Its revision has all the rest. */
function grantOf({ task, caller, node, request: { revision, groups, labels }, grant: { limits } }) {
  const grantee = { task, caller: { name: caller, groups }, node: { name: node, labels } };
  return later(post(`revisions/${revision}/grant`, grantee), (summary) =>
    grant({ ...summary, limits }, revision),
  );
}

function denials(all, revision) {
  const columns = {
    Action: (denial) => badge("bad", denial.action),
    Resource: (denial) => h("code", denial.resource),
    Rule: (denial) =>
      denial.policies.length > 0 ? rules(denial.policies, revision) : h("span.muted", "none"),
    Why: (denial) => [denial.reason, denial.advice && h("div.muted", denial.advice)],
  };
  return card("Denials", table(all, columns));
}

function timeline(records, revision, more) {
  const columns = {
    At: (record) =>
      h("time", `+${duration(Math.max(0, new Date(record.time) - new Date(records[0].time)))}`),
    Event: kind,
    What: (record) => h("div.clamp", description(record, revision)),
  };
  return card("Timeline", table(records, columns, "The log has nothing on this run yet."), more);
}

function outputs(files) {
  const finding = ({ kind, detail, place }) =>
    h("div", badge("warn", kind), " ", detail, " ", h("span.muted", place));
  const columns = {
    File: (file) => h("code", { title: `SHA-256 ${file.sha256}` }, file.path),
    Size: (file) => h("span.id", bytes(file.bytes)),
    Fate: (file) => (file.released ? badge("good", "released") : badge("bad", "withheld")),
    Findings: (file) => file.findings.map(finding),
  };
  return table(files, columns, "It delivered no file.");
}

function printed(result) {
  const stream = (name) =>
    result[name] && [h("h3", name), h("pre.terminal", result[name].slice(-MOST_CHARACTERS))];
  if (result.stdout || result.stderr) return [stream("stdout"), stream("stderr")];
  return nothing(
    "No printed text is kept. A node keeps it for a while, for runs in the background.",
  );
}
