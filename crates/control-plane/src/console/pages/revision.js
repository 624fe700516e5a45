// One revision: its rollout, what it changed in grants, and its files.

import { get, post } from "../api.js";
import { fill, h, link } from "../dom.js";
import { count, plural } from "../format.js";
import { changes } from "../parts/changes.js";
import { listing } from "../parts/code.js";
import { decode, fileTabs, findRule } from "../parts/folder.js";
import {
  attempt,
  card,
  facts,
  heading,
  later,
  live,
  nothing,
  problem,
  time,
} from "../parts/layout.js";
import { stage } from "./policies.js";

const MOST_NAMED = 8;

export default async function revision(root, { id, query, may, signal }) {
  const folder = await get(`revisions/${id}/folder`);
  const outcome = h("div");
  const rollBack = attempt(outcome, async () => {
    if (!confirm(`Give the whole fleet the content of revision ${id} again?`)) return;
    location.hash = `#/policies/${(await post("rollback", { to: Number(id) })).revision}`;
  });
  fill(
    root,
    heading(
      `Revision ${id}`,
      may("author") && h("button", { onclick: rollBack }, "Roll back to this"),
    ),
    outcome,
    live({
      signal,
      every: 1000,
      load: () => get(`revisions/${id}`),
      render: rollout,
      isFinal: isSettled,
    }),
    card(
      "Change in grants",
      later(get(`revisions/${id}/changes`), (answer) => comparison(answer, id)),
    ),
    files(folder, query.rule && findRule(folder, query.rule)),
  );
  root.querySelector(".marked")?.scrollIntoView({ block: "center" });
}

const isSettled = ({ revision, waiting_for }) =>
  revision.stage !== "canary" && waiting_for.length === 0;

function rollout({ revision, done, waiting_for: waiting }) {
  const total = done + waiting.length;
  const reached =
    revision.stage === "canary"
      ? `Passed on ${count(done)} of ${plural(total, "canary node")}`
      : `This or a later revision is active on ${count(done)} of ${plural(total, "connected node")}`;
  const awaited =
    waiting.slice(0, MOST_NAMED).join(", ") + (waiting.length > MOST_NAMED ? ", …" : "");
  return card(
    "Rollout",
    facts({
      Stage: stage(revision),
      Author: revision.author,
      Team: revision.team,
      "Pushed (UTC)": time(revision.time),
      Commit: revision.commit,
      Message: revision.message || null,
    }),
    revision.stage === "rolled_back"
      ? problem({ message: "It was stopped at its canaries", hint: revision.failure })
      : [
          h("progress", { value: done, max: total || 1 }),
          h("p.muted", reached, awaited && `. Waiting for ${awaited}`, "."),
        ],
  );
}

function comparison(answer, id) {
  if (!answer) return nothing("This is the first revision.");
  const base = link(`policies/${answer.from}`, `revision ${answer.from}`);
  return [h("p.muted", "Compared with ", base, "."), changes(answer.difference, id)];
}

function files(folder, rule) {
  if (Object.keys(folder).length === 0) return nothing("It has no file that you may see.");
  const element = h("section.card.files");
  const open = (name) => {
    const text = listing(decode(folder[name]), name === rule?.file ? [rule.line] : []);
    return fill(element, h("div.tabs", fileTabs(folder, name, open)), text);
  };
  return open(rule?.file ?? Object.keys(folder)[0]);
}
