// Makes the draft the next revision.

import { post } from "../api.js";
import { fill, h, link } from "../dom.js";
import { field, problem } from "../parts/layout.js";
import { isError } from "./report.js";

/** `settled` is called after each attempt, with the revision if there is one. */
export function pushForm(draft, settled) {
  const message = h("input", {
    name: "message",
    required: true,
    maxlength: 1000,
    placeholder: "Why",
    oninput: () => (draft.message = message.value),
  });
  const shares = (draft.team ? [10, 25] : [10, 25, 50]).map((percent) =>
    h("option", { value: percent }, `${percent}% of nodes`),
  );
  const canary = h("select", { name: "canary" }, shares, h("option", { value: "" }, "None"));
  const [button, why, outcome] = [h("button.primary", "Push"), h("div.muted.why"), h("div")];
  let known = {};

  /** Takes the draft's `review`, null while that is out of date, and the `newest` revision. */
  function update(news) {
    known = { ...known, ...news };
    const reason = obstacle(draft, known);
    button.disabled = Boolean(reason);
    fill(why, reason);
  }
  async function onsubmit(event) {
    event.preventDefault();
    const { folder, base, version } = draft;
    const push = { folder, base, message: message.value, canary: Number(canary.value) || null };
    let pushed;
    draft.isPushing = true;
    update();
    fill(outcome);
    try {
      pushed = await post(draft.route("revisions"), push);
      draft.pushed(version, push.message, pushed.revision);
      message.value = draft.message;
      fill(outcome, draft.hasEdits && leftOver(pushed.revision));
    } catch (error) {
      fill(outcome, problem(error));
    }
    draft.isPushing = false;
    settled(pushed);
  }

  message.value = draft.message;
  update();
  return {
    element: h(
      "form.stack.push",
      { onsubmit },
      h("div.row", field("Message", message), field("Canary", canary), button),
      why,
      outcome,
    ),
    update,
    forget: () => fill(outcome),
  };
}

/** Why the draft cannot be pushed now. */
function obstacle(draft, { review, newest }) {
  if (draft.isPushing) return "Pushing… What you type from now on stays in the draft.";
  if (!review) return "Waiting for the review.";
  if (review.behind) return `Merge revision ${review.behind} first: a push would undo it.`;
  if (review.mistakes.some(isError)) return "Mend the errors first.";
  if (!draft.hasEdits || review.text.length === 0) return "There is no change to push.";
  // Where either is a team's, the server itself waits for the verdict.
  if (newest?.stage === "canary" && !newest.team && !draft.team)
    return `Revision ${newest.revision} by ${newest.author} is on its canaries. You can push after their verdict.`;
  return null;
}

const leftOver = (revision) =>
  h(
    "div.notice.good",
    link(`policies/${revision}`, `Revision ${revision}`),
    " was pushed. What you typed meanwhile is not in it, and is still in the draft.",
  );
