// One run: what it was granted, what it did, what it was refused, and what came out.

import { get, post } from "../api.js";
import { fill, h, link } from "../dom.js";
import { bytes, duration, requester } from "../format.js";
import { grant } from "../parts/grant.js";
import {
  card,
  facts,
  heading,
  live,
  nodeLink,
  note,
  notice,
  problem,
  refresh,
  suiteVerdict,
  time,
} from "../parts/layout.js";
import { loggedCommand, long } from "../parts/long.js";
import { outcome } from "../parts/outcome.js";
import { mayBeRunning, runActions } from "../parts/run-actions.js";
import { credentials, denials, inputs, programs, timeline, traffic } from "../parts/run-log.js";
import { outputs, streams } from "../parts/run-outputs.js";

const MOST_RECORDS = 10_000;
/** The page goes on without what a node has not answered in this time. */
const NODE_TIME = 3000;

export default function run(root, { id, caller, may, signal }) {
  const views = ({ task }) => caller.viewer_of?.some((team) => task.startsWith(`${team}/`));
  const owns = (run) =>
    may("run", "delegate") && (run.caller.via ?? run.caller.name) === caller.name;
  const readLog = logReader(id);
  let granted, printed, isAskingForPrinted;

  /** It can be a megabyte, which the rest of the page does not wait for. */
  async function askForPrinted() {
    if (isAskingForPrinted || (printed && !printed.failure)) return;
    isAskingForPrinted = true;
    printed = await get(`runs/${id}/result`).catch(failure);
    isAskingForPrinted = false;
    if (!printed.failure) refresh();
  }

  async function load() {
    const stored = await get(`runs/${id}`).catch(async (error) => {
      const isLogged = error.status === 404 && may("view", "admin", "team-view");
      return (isLogged && fromLog((await readLog()).records)) || Promise.reject(error);
    });
    const [log, node, waiting] = await Promise.all([
      (may("view", "admin") || views(stored)) && readLog(),
      !stored.result && askNode(stored.id),
      !stored.result && get("approvals", { limit: 200 }),
    ]);
    const start = log.records?.find((record) => record.request);
    const revision =
      (may("view", "author") || views(stored)) &&
      (start?.request.revision ?? stored.result?.revision);
    if (revision && start?.grant && !granted?.limits) granted = await grantOf(start);
    const isOwn = owns(stored);
    if (isOwn && !mayBeRunning(stored)) askForPrinted();
    const request = waiting?.find?.((each) => each.run === stored.id)?.id;
    return { run: stored, ...log, ...node, request, start, revision, granted, printed, isOwn };
  }

  // Even an ended run gets records, such as the fetching of its files.
  const every = ({ run, isWhole = true }) => (mayBeRunning(run) || !isWhole ? 2000 : 10_000);
  const render = (view) =>
    page({ ...view, isAdmin: may("admin"), seesNodes: may("view", "admin") });
  fill(root, live({ signal, load, render, every, patience: NODE_TIME + 4000 }));
}

const failure = (error) => ({ failure: error.message });

/** A function that gives the run's records, and asks only for those that it lacks. */
function logReader(run) {
  const records = [];
  let after;
  return async () => {
    let isCut = true;
    while (isCut && records.length < MOST_RECORDS) {
      const page = await get("audit", { run, order: "oldest", after, limit: 1000 });
      records.push(...page.records);
      after = page.next ?? page.end;
      isCut = Boolean(page.next);
    }
    return { records, isCut, isWhole: !isCut && records.some(isEnd) };
  };
}

const isEnd = ({ kind }) => kind === "run_ended" || kind === "run_refused";

/** A run that was turned away, or whose record has been pruned, is only in the log. */
function fromLog(records) {
  const [start, end] = [records.find((record) => record.request), records.find(isEnd)];
  if (!start || !end) return null;
  const { run: id, task, node, time: started, caller: name, request } = start;
  const files = (end.outputs ?? []).map((file) => ({ findings: [], ...file }));
  const result = { ...end, outputs: files, denials: [] };
  return { id, task, node, started, caller: { name, via: request.via }, result };
}

/** The node has nothing to tell (409) of a run that is starting or over, nor if it is too old (400). */
const askNode = (id) =>
  get(`runs/${id}/live`, {}, NODE_TIME).then(
    (now) => ({ now }),
    (error) => ({ isNodeSilent: ![400, 409].includes(error.status) }),
  );

/** The log has the limits that the run really got. Its revision has all the rest. */
function grantOf({ task, caller, node, request: { revision, groups, labels }, grant: { limits } }) {
  const grantee = { task, caller: { name: caller, groups }, node: { name: node, labels } };
  return post(`revisions/${revision}/grant`, grantee).then(
    (summary) => ({ ...summary, limits }),
    failure,
  );
}

function page(view) {
  const { run, records, revision, granted, printed, isAdmin } = view;
  return [
    heading("Run", h("code.muted", run.id), runActions(view)),
    overview(view),
    records && credentials(records),
    denials(view, revision),
    run.result && outputs(run, isAdmin),
    records && programs(records),
    h(
      "div.split.even",
      h("div.stack", records && timeline(view, revision)),
      h(
        "div.stack",
        traffic(view),
        records && inputs(records),
        granted && card("Grant", grantAtStart(granted, revision)),
      ),
    ),
    printed && streams(printed),
  ];
}

const grantAtStart = (granted, revision) =>
  granted.failure
    ? problem({ message: granted.failure })
    : [
        grant(granted, revision),
        note("This is the grant at its start. A later revision can change its network."),
      ];

function overview(view) {
  const { run, records, start, revision, now, request, isNodeSilent, isAdmin, seesNodes } = view;
  const { task, caller, node, started, result } = run;
  const usage = (result?.enforcement || result?.start_us) && result.usage;
  const runsOf = (name, value, text) => link(`runs?${name}=${encodeURIComponent(value)}`, text);
  const kept = records?.filter(({ operation }) => operation === "kept") ?? [];
  const evidence = ({ arguments: [id] }) =>
    h("div", h("code", isAdmin ? link(`evidence/${id}`, id) : id));
  return card(
    null,
    facts({
      Outcome: outcome({ ...run, isFrozen: now?.frozen, isWaiting: request }),
      Task: runsOf("task", task, task),
      Caller: runsOf("caller", caller.name, requester(caller)),
      Node: node ? nodeLink(node, seesNodes) : null,
      Policy: revision ? link(`policies/${revision}`, `Revision ${revision}`) : null,
      "Started (UTC)": time(started),
      Took: usage && duration(usage.wall_ms),
      CPU: usage && duration(usage.cpu_ms),
      "Peak memory": usage && bytes(usage.peak_memory_bytes),
      "Node's suite": start?.suite && suiteVerdict(start.suite),
      Evidence: kept.length > 0 ? kept.map(evidence) : null,
    }),
    start?.request.argv.length > 0 &&
      h("pre.terminal.command", loggedCommand(start.request.argv, { most: 600 })),
    start && !start.node && note("It reached no node, so the log has only its program's name."),
    now?.frozen &&
      notice("busy", `Frozen by ${now.frozen.by} at `, time(now.frozen.since), " UTC."),
    request && notice("warn", "It waits for ", link(`approvals/${request}`, "an approval"), "."),
    isNodeSilent &&
      notice("warn", "Its node does not answer, so this is only what was last known."),
    result?.message && notice("warn", long(result.message, { most: 600 })),
  );
}
