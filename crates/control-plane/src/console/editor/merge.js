// Warns that the fleet has moved on since the draft began, and merges what came in between.

import { get, post } from "../api.js";
import { h, link } from "../dom.js";
import { attempt, later } from "../parts/layout.js";
import { textChanges } from "../parts/text-changes.js";

const MOST_LISTED = 5;

/** Puts the draft on the newest revision, and gives its conflicts. */
export async function merge({ draft, signal }, keepFailed) {
  for (;;) {
    const { folder, base, version } = draft;
    const merged = await post(draft.route("merge"), { folder, base, keep_failed: keepFailed });
    // Another visit to the page may be showing the files as they were.
    if (signal.aborted) return [];
    // The answer lacks whatever was typed while it was on its way.
    if (version !== draft.version || base !== draft.base) continue;
    draft.standOn(merged.base, merged.folder);
    return merged.conflicts;
  }
}

/** The warning for a draft that is behind the revision `newest`. `merged` gets the conflicts. */
export async function warning(page, newest, merged) {
  const { base } = page.draft;
  const [{ revision: own }, history] = await Promise.all([
    get(`revisions/${base}`),
    get("revisions", { limit: MOST_LISTED + 1 }),
  ]);
  const since = history.filter(({ revision }) => revision > base);
  const outcome = h("div");
  const button = (name, text, keepFailed) => {
    const act = async () => void merged(await merge(page, keepFailed));
    return h(name, { onclick: attempt(outcome, act) }, text);
  };
  const hasFailed = own.stage === "rolled_back";
  return h(
    "div.notice.warn.behind",
    { role: "status" },
    h(
      "strong",
      hasFailed
        ? `Revision ${base}, on which your draft stands, was stopped at its canaries.`
        : `Revision ${newest} has come since your draft began.`,
      " Merge before you push.",
    ),
    hasFailed && own.failure && h("div.muted", own.failure),
    h("ul", since.slice(0, MOST_LISTED).map(entry), since.length > MOST_LISTED && h("li", "…")),
    h(
      "details",
      h("summary", `What has changed since revision ${base}`),
      later(get(`revisions/${newest}/text`, { from: base }), ({ files }) => textChanges(files)),
    ),
    h(
      "div.row",
      hasFailed
        ? [
            button("button", `Merge without the changes of revision ${base}`, false),
            button("button", "Merge and keep them", true),
          ]
        : button("button.primary", "Merge", null),
    ),
    outcome,
  );
}

const entry = ({ revision, author, message }) =>
  h(
    "li",
    link(`policies/${revision}`, `Revision ${revision}`),
    ` by ${author}`,
    message && `: ${message}`,
  );
