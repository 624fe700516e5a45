// The latest runs.

import { get } from "../api.js";
import { fill, h, link } from "../dom.js";
import { duration, plural, requester } from "../format.js";
import { filters } from "../parts/filters.js";
import { heading, nodeLink, table, time } from "../parts/layout.js";
import { long } from "../parts/long.js";
import { outcome } from "../parts/outcome.js";
import { listOf, paged } from "../parts/paging.js";
import { mayBeRunning } from "../parts/run-actions.js";

const STATES = {
  running: "Running",
  exited: "Exited",
  signaled: "Killed by a signal",
  limit: "At a limit",
  denied: "Denied",
  invalid: "Invalid",
  cancelled: "Cancelled",
  lost: "Lost",
  error: "Error",
};

const FIELDS = [
  { label: "Id", name: "id", placeholder: "Its start or end" },
  { label: "Task", name: "task" },
  { label: "Team", name: "team" },
  { label: "Caller", name: "caller" },
  { label: "Node", name: "node" },
];

/** The list goes on without what takes longer than this to find out about runs under way. */
const EXTRA_TIME = 2000;
/** To find the frozen runs, the server asks every node. */
const SURVEY_PAUSE = 10_000;

export default function runs(root, { query, may, signal }) {
  const columns = {
    Run: (run) => h("code.id", link(`runs/${run.id}`, run.id)),
    "Started (UTC)": (run) => time(run.started),
    Task: (run) => long(run.task),
    Caller: (run) => requester(run.caller),
    Node: (run) => run.node && nodeLink(run.node, may("view", "admin")),
    Outcome: outcome,
    Took: ({ result }) => result?.enforcement && h("span.id", duration(result.usage.wall_ms)),
    Denied: (run) => denied(run.result?.denials ?? run.denials ?? []),
  };
  const [list, addNews] = [listOf("runs", "id", query), newsReader(may)];
  const load = async () => {
    const page = await list();
    await addNews(page.entries.filter((run) => !run.result));
    return page;
  };
  const isFiltered = Object.keys(query).length > 0;
  const empty = isFiltered ? "No run matches." : "No run yet. Start one with “stockade run”.";
  const choices = [{ label: "State", name: "state", options: STATES, many: true }];
  fill(
    root,
    heading("Runs"),
    filters({ section: "runs", query, choices, fields: FIELDS }),
    paged({
      section: "runs",
      query,
      signal,
      load,
      render: (page) => table(page, columns, empty),
      mayChange: mayBeRunning,
    }),
  );
}

/** Gives a function that adds what the record of a run under way lacks. */
function newsReader(may) {
  const ask = (route, query) => get(route, query, EXTRA_TIME).catch(() => null);
  let [frozen, asked] = [null, 0];
  return async (running) => {
    if (running.length === 0) return;
    if (may("view", "admin") && Date.now() - asked > SURVEY_PAUSE)
      [frozen, asked] = [ask("frozen"), Date.now()];
    const since = running.at(-1).started;
    const [log, survey, waiting] = await Promise.all([
      may("view", "admin", "team-view") && ask("audit", { kind: "denial", since, limit: 1000 }),
      frozen,
      ask("approvals", { limit: 200 }),
    ]);
    const isOf = (run) => (each) => each.run === run.id;
    for (const run of running) {
      run.denials = log?.records?.filter(isOf(run)).reverse();
      run.isFrozen = survey?.runs.some(isOf(run));
      run.isWaiting = waiting?.some(isOf(run));
    }
  };
}

/** It names what was denied. Only the run's own page knows how often. */
function denied(denials) {
  const [first, ...others] = new Set(denials.map((each) => `${each.action} ${each.resource}`));
  return (
    first && [
      h("code.denied", long(first, { most: 60 })),
      others.length > 0 && h("span.muted.id", ` and ${plural(others.length, "other")}`),
    ]
  );
}
