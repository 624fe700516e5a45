// Edits the policy folder. The server reviews the draft at each pause, and it can then be pushed.

import { fill, h } from "../dom.js";
import { discard, keep, newDraft, reopened, unfinished } from "../editor/draft.js";
import { explainer } from "../editor/explain.js";
import { pushForm } from "../editor/push.js";
import { Reviews } from "../editor/reviews.js";
import { card, heading } from "../parts/layout.js";

export default async function editor(root, { caller, may, query, signal }) {
  // Without the role `author`, the draft is one team's files.
  const teams = may("author") ? [] : caller.author_of;
  const team = teams.find((each) => each === query.team) ?? teams[0];
  // Only this page needs CodeMirror, which is larger than all the rest.
  const [{ filePane }, draft] = await Promise.all([
    import("../editor/files.js"),
    chooseDraft(caller.name, team, query.reopen),
  ]);
  if (signal.aborted) return;
  keep(draft);

  const page = {
    draft,
    signal,
    files: filePane(draft, signal, () => ((draft.version += 1), reviews.later())),
    explain: explainer(draft, caller),
    push: pushForm(draft, (pushed) => {
      if (pushed && !draft.hasEdits && !signal.aborted)
        location.hash = `#/policies/${pushed.revision}`;
      else reviews.now();
    }),
    origin: h("span.muted"),
    notices: h("div"),
    findings: h("div.stack.review"),
    changes: h("div"),
  };
  const reviews = new Reviews(page);
  const startAgain = (path) => () => {
    if (!discard("Discard your changes?")) return;
    history.replaceState(null, "", `#/${path}`);
    dispatchEvent(new Event("hashchange"));
  };
  const teamTab = (each) => {
    const onclick = each !== draft.team && startAgain(`editor?team=${each}`);
    return h("button.tab", { "aria-pressed": String(!onclick), ...(onclick && { onclick }) }, each);
  };
  fill(
    root,
    heading(
      draft.team ? `Editor: team ${draft.team}` : "Editor",
      page.origin,
      teams.length > 1 && h("span.tabs", teams.map(teamTab)),
      h("button", { onclick: startAgain(`editor?team=${draft.team ?? ""}`) }, "Start again"),
    ),
    page.notices,
    h(
      "div.split.editor",
      page.files.element,
      h(
        "div.stack",
        card("Review", page.findings),
        card("Push", page.push.element),
        card("Explain", page.explain.element),
      ),
    ),
    card("Your changes", page.changes),
  );
  reviews.watch();
}

async function chooseDraft(owner, team, reopen) {
  if (!/^\d+$/.test(reopen)) return unfinished() ?? newDraft(owner, team);
  // A reload must not reopen it again.
  history.replaceState(null, "", "#/editor");
  const keepsDraft = unfinished() && !confirm(`Discard your draft, and reopen revision ${reopen}?`);
  return keepsDraft ? unfinished() : reopened(owner, reopen);
}
