// The teams, and how much of its quota each uses.

import { get } from "../api.js";
import { fill, h, link } from "../dom.js";
import { bytes, count } from "../format.js";
import { card, heading, live, table } from "../parts/layout.js";
import { long } from "../parts/long.js";

const share = (used, quota, format) =>
  h(
    "div.share",
    h(
      "span.id",
      format(used),
      h("span.muted", quota == null ? ", no quota" : ` of ${format(quota)}`),
    ),
    quota != null && h(used < quota ? "progress" : "progress.bad", { value: used, max: quota }),
  );

export default function teams(root, { caller, may, signal }) {
  const isSeen = (team) => may("view", "admin") || caller.viewer_of?.includes(team);
  const columns = {
    Team: ({ name }) => h("b", name),
    Authors: ({ authors }) => long(authors.join(", ")),
    Viewers: ({ viewers }) => long(viewers.join(", ")),
    Tasks: ({ tasks }) => long(tasks.join(", "), { most: 80 }),
    "Runs now": (team) => share(team.runs, team.max_runs, count),
    "Memory now": (team) => share(team.memory_bytes, team.max_memory_bytes, bytes),
    "": ({ name }) =>
      isSeen(name) &&
      h("div.toolbar", link(`runs?team=${name}`, "Runs"), link(`audit?team=${name}`, "Log")),
  };
  const render = (all) =>
    card(
      null,
      table(
        all.map((team) => ({ ...team, id: team.name })),
        columns,
        "The live revision has no team. Define one under [teams.NAME].",
      ),
    );
  fill(root, heading("Teams"), live({ signal, load: () => get("teams"), render, every: 5000 }));
}
