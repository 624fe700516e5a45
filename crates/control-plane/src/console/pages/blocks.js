// What has been stopped: blocks, suspensions and frozen runs.

import { get, post } from "../api.js";
import { fill, h, link } from "../dom.js";
import { action } from "../parts/dialog.js";
import { badge, card, checkbox, heading, live, table, time, unanswered } from "../parts/layout.js";
import { long } from "../parts/long.js";
import { thaw } from "../parts/run-actions.js";
import { blockAny, suspend } from "../parts/stopping.js";

export default function blocks(root, { may, signal }) {
  const isAdmin = may("admin");
  fill(
    root,
    heading("Blocks", isAdmin && h("div.toolbar", action(blockAny()), action(suspend()))),
    live({
      signal,
      load: () => Promise.all([get("blocks", { groups: true }), get("suspensions")]),
      render: ([all, suspended]) => [inForce(all, isAdmin), suspensions(suspended, isAdmin)],
    }),
    live({
      signal,
      load: () => get("frozen"),
      render: (answer) => frozen(answer, isAdmin),
      every: 5000,
      patience: 20_000,
    }),
  );
}

const history = (kind, name) =>
  kind === "group" ? name : link(`audit?${kind}=${encodeURIComponent(name)}`, name);

function inForce(all, isAdmin) {
  const rows = all.flatMap(Object.entries).map(([kind, name]) => ({ id: kind + name, kind, name }));
  const lift = ({ kind, name }) => ({
    title: `Unblock the ${kind} ${name}`,
    text: "Policy alone decides its runs again.",
    verb: "Unblock",
    act: () => post("blocks/lift", { [kind]: name }),
  });
  const columns = {
    Kind: ({ kind }) => badge("bad", kind),
    Name: ({ kind, name }) => history(kind, name),
    "": (row) => isAdmin && action(lift(row)),
  };
  return card("Blocks in force", table(rows, columns, "Nothing is blocked."));
}

function suspensions(all, isAdmin) {
  const lift = ({ caller }) => ({
    title: `Reinstate ${caller}`,
    text: "Its credentials work again, unless you revoke them.",
    fields: checkbox("revoke", "Revoke its tokens and JWTs, and all that it made"),
    verb: "Reinstate",
    act: ({ revoke }) => post("suspensions/lift", { caller, revoke: Boolean(revoke) }),
  });
  const columns = {
    Caller: ({ caller }) => history("caller", caller),
    "Since (UTC)": (row) => time(row.time),
    By: ({ by }) => by,
    Reason: ({ reason }) => long(reason),
    "Tokens that it made": ({ holders }) => long(holders?.join(", ")),
    "": (row) => isAdmin && action(lift(row)),
  };
  const rows = all.map((row) => ({ ...row, id: row.caller }));
  return card("Suspended callers", table(rows, columns, "Nobody is suspended."));
}

function frozen(answer, isAdmin) {
  const columns = {
    Run: ({ run }) => h("code", link(`runs/${run}`, run)),
    "Since (UTC)": ({ frozen }) => time(frozen.since),
    By: ({ frozen }) => frozen.by,
    "": ({ run }) => isAdmin && action(thaw(run)),
  };
  const rows = answer.runs.map((row) => ({ ...row, id: row.run }));
  return card(
    "Frozen runs",
    unanswered(answer.unanswered),
    table(rows, columns, "No node that answered has one."),
  );
}
