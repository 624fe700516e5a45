// The policy's history.

import { fill, h, link } from "../dom.js";
import { badge, heading, table, time } from "../parts/layout.js";
import { listOf, paged } from "../parts/paging.js";

const TONES = { canary: "busy", released: "plain", rolled_back: "bad" };

/** A revision that went to the whole fleet is green only for as long as it is in force. */
export const stage = (entry) =>
  entry.in_force ? badge("good", "in force") : badge(TONES[entry.stage], entry.stage);

const COLUMNS = {
  Revision: (entry) => link(`policies/${entry.revision}`, `Revision ${entry.revision}`),
  Stage: stage,
  Message: (entry) => [entry.message, entry.failure && h("div.muted", entry.failure)],
  Author: (entry) => [entry.author, entry.team && h("div.muted", `for the team ${entry.team}`)],
  "Pushed (UTC)": (entry) => time(entry.time),
  Commit: (entry) => entry.commit && h("code", { title: entry.commit }, entry.commit.slice(0, 12)),
};

export default function policies(root, { query, signal }) {
  const render = (page) => table(page, COLUMNS, "No earlier revision.");
  fill(
    root,
    heading("Policies"),
    paged({
      section: "policies",
      query,
      signal,
      load: listOf("revisions", "revision", query),
      render,
    }),
  );
}
