// Requests for approval: those that wait, those that have ended, and one with its buttons.

import { get, post } from "../api.js";
import { fill, h, kept, link } from "../dom.js";
import { requester } from "../format.js";
import {
  attempt,
  badge,
  card,
  facts,
  field,
  heading,
  live,
  note,
  refresh,
  rules,
  table,
  time,
} from "../parts/layout.js";
import { long } from "../parts/long.js";

const TONES = { pending: "busy", approved: "good", denied: "bad", expired: "warn" };
const LISTED = 200;

/** How far a yes can reach, each with its part of the request's body. */
const EXTENTS = {
  Once: {},
  "For this run": { for_run: true },
  "For an hour": { for_seconds: 3600 },
  "For a day": { for_seconds: 86_400 },
};

const state = (approval) => badge(TONES[approval.state], approval.state);

const COLUMNS = {
  Request: ({ id }) => h("code.id", link(`approvals/${id}`, id)),
  "Asked (UTC)": ({ asked }) => time(asked),
  Caller: ({ caller }) => requester(caller),
  Task: ({ task }) => task,
  Wants: ({ action, resource }) => [action, " ", h("code", long(resource))],
  Needs: ({ groups }) => groups.join(" or "),
  State: state,
  By: ({ answer }) => answer?.by,
};

export default function approvals(root, { query, signal }) {
  const all = query.all === "true";
  const tab = (title, isAll) =>
    h(
      "a.tab",
      { href: `#/approvals?all=${isAll}`, "aria-current": isAll === all && "true" },
      title,
    );
  fill(
    root,
    heading("Approvals", h("div.tabs", tab("Waiting", false), tab("Latest", true))),
    live({
      signal,
      load: () => get("approvals", { all, limit: LISTED }),
      render: (list) =>
        card(
          null,
          table(list, COLUMNS, all ? "No request yet." : "Nothing is waiting."),
          list.length === LISTED && note(`Only ${LISTED} are listed.`),
        ),
    }),
  );
}

export function approval(root, { id, signal }) {
  const render = (request) => [
    card("What is asked", question(request)),
    request.content && card("Content", h("pre.terminal", request.content)),
    card("Answer", outcome(request), request.may_answer ? buttons(request) : whyNot(request)),
  ];
  fill(
    root,
    heading("Request", h("code.muted", id)),
    live({ signal, load: () => get(`approvals/${id}`), render }),
  );
}

const question = ({ action, resource, details, caller, task, run, policies }) => [
  h("pre.terminal", `${action} ${resource}`),
  table(
    Object.entries(details),
    { Detail: ([name]) => name, Value: ([, value]) => h("pre.terminal", value) },
    "There is no more to it.",
  ),
  facts({
    Caller: requester(caller),
    Task: task,
    Run: run && h("code", link(`runs/${run}`, run)),
    Permit: policies.length > 0 ? rules(policies) : null,
  }),
];

const outcome = (request) =>
  facts({
    State: state(request),
    Needs: request.groups.join(" or "),
    "Waits until (UTC)": request.state === "pending" ? time(request.expires) : null,
    By: request.answer?.by,
    "Holds until (UTC)": request.answer?.until && time(request.answer.until),
    Reason: request.answer?.reason || null,
    "Covered by": request.covered_by && link(`approvals/${request.covered_by}`, request.covered_by),
  });

const whyNot = ({ state, is_own }) =>
  state === "pending" &&
  note(is_own ? "Nobody can answer their own request." : "You are in no group that may answer.");

function buttons({ id, state, run, answer, covered_by }) {
  const isStanding = state === "approved" && !covered_by && new Date(answer.until) > new Date();
  if (state !== "pending" && !isStanding) return null;
  const [reason, failure] = [h("input", { name: "reason", maxlength: 1000 }), h("div")];
  const extent = h(
    "select",
    { name: "extent" },
    Object.keys(EXTENTS).map((name) => h("option", name)),
  );
  const button = (title, verb, more = () => ({})) => {
    const send = async () => {
      await post(`approvals/${id}/${verb}`, { reason: reason.value, ...more() });
      refresh();
    };
    return h(
      verb === "approve" ? "button.primary" : "button.danger",
      { onclick: attempt(failure, send) },
      title,
    );
  };
  const form = h(
    "div.stack",
    h(
      "div.row.brief",
      field("Reason", reason),
      run && !isStanding && field("Holds", extent),
      !isStanding && button("Approve", "approve", () => EXTENTS[extent.value]),
      button(isStanding ? "Take back" : "Deny", "deny"),
    ),
    failure,
  );
  return kept(state, form);
}
