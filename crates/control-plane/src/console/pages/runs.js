// The latest runs.

import { fill, h, link } from "../dom.js";
import { duration } from "../format.js";
import { badge, heading, table, time } from "../parts/layout.js";
import { listOf, paged } from "../parts/paging.js";

const TONES = {
  limit: "warn",
  signaled: "warn",
  invalid: "warn",
  denied: "bad",
  lost: "bad",
  error: "bad",
};

/** How a run ended, or that it has not. */
export function outcome(result) {
  if (!result) return badge("busy", "running");
  if (result.status === "exited")
    return badge(result.exit_code === 0 ? "good" : "warn", `exit ${result.exit_code}`);
  const limits = result.status === "limit" ? `: ${result.limits_hit.join(", ")}` : "";
  return badge(TONES[result.status], result.status + limits);
}

export const requester = ({ name, via }) => (via ? `${name} via ${via}` : name);

const COLUMNS = {
  Run: (run) => h("code", link(`runs/${run.id}`, run.id)),
  "Started (UTC)": (run) => time(run.started),
  Task: (run) => run.task,
  Caller: (run) => requester(run.caller),
  Node: (run) => h("code", run.node),
  Outcome: (run) => outcome(run.result),
  Took: ({ result }) => result?.enforcement && duration(result.usage.wall_ms),
  Denials: ({ result }) => flag(result?.denials.length),
  Withheld: ({ result }) => flag(result?.outputs.filter((output) => !output.released).length),
};

const flag = (number) => number > 0 && badge("bad", String(number));

export default function runs(root, { query, signal }) {
  const render = (page) => table(page, COLUMNS, "No run yet. Start one with “stockade run”.");
  fill(
    root,
    heading("Runs"),
    paged({ section: "runs", query, signal, load: listOf("runs", "id", query), render }),
  );
}
