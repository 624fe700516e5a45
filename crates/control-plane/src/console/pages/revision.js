// One revision: its rollout, what it changed in grants and in text, and its files.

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
import { textChanges } from "../parts/text-changes.js";
import { stage } from "./policies.js";

const MOST_NAMED = 8;

export default async function revision(root, { id, query, caller, may, signal }) {
  const folder = await get(`revisions/${id}/folder`);
  const grants = get(`revisions/${id}/changes`);
  const text = get(`revisions/${id}/text`);
  // Only a revision that no longer loads is refused like this.
  const loads = grants.then(
    () => true,
    ({ status }) => status !== 422,
  );
  const outcome = h("div");
  const mayReopen = ({ team }) => may("author") || caller.author_of?.includes(team);
  fill(
    root,
    heading(`Revision ${id}`),
    live({
      signal,
      load: async () => {
        const [progress, latest] = await Promise.all([
          get(`revisions/${id}`),
          // Nothing comes after a canary until its verdict, so one of these is in force.
          get("revisions", { limit: 2 }),
        ]);
        return { progress, latest, loads: await loads };
      },
      render: ({ progress, latest, loads }) =>
        rollout(progress, [
          may("author") && rollback(progress.revision, latest, loads, outcome),
          progress.revision.stage === "rolled_back" &&
            mayReopen(progress.revision) &&
            h(
              "button",
              { onclick: () => (location.hash = `#/editor?reopen=${id}`) },
              "Reopen in the editor",
            ),
        ]),
    }),
    outcome,
    card(
      "Change in grants",
      later(grants, (answer) => comparison(answer, id)),
    ),
    card(
      "Change in text",
      later(text, ({ from, files }) =>
        from ? textChanges(files) : nothing("All its files are new."),
      ),
    ),
    files(folder, query.rule && findRule(folder, query.rule)),
  );
  // What loads later stands above the files, and would push the line out of sight.
  await Promise.allSettled([grants, text]);
  await new Promise(requestAnimationFrame);
  root.querySelector(".marked")?.scrollIntoView({ block: "center" });
}

/** The button that goes back to this revision or stops its canaries, or else why there is none. */
function rollback(revision, latest, loads, outcome) {
  const inForce = latest.find((entry) => entry.in_force);
  const button = (text, question, to) => {
    const act = async () => {
      if (confirm(question))
        location.hash = `#/policies/${(await post("rollback", { to })).revision}`;
    };
    return h("button", { onclick: attempt(outcome, act) }, text);
  };
  if (!inForce || revision.in_force || revision.stage === "rolled_back") return null;
  if (revision.stage === "canary")
    return button(
      "Stop the canary",
      `Give the canaries the content of revision ${inForce.revision} again?`,
      inForce.revision,
    );
  if (revision.digest === inForce.digest)
    return nothing(`Revision ${inForce.revision}, which is in force, has the same files.`);
  if (!loads) return nothing("It no longer loads, so the fleet cannot go back to it.");
  return button(
    "Roll back to this",
    `Give the whole fleet the content of revision ${revision.revision} again?`,
    revision.revision,
  );
}

function rollout({ revision, done, waiting_for: waiting }, actions) {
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
    h("div.row", actions),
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
    const text = listing(name, decode(folder[name]), name === rule?.file && rule.line);
    return fill(element, h("div.tabs", fileTabs(Object.keys(folder), name, open)), text);
  };
  return open(rule?.file ?? Object.keys(folder)[0]);
}
