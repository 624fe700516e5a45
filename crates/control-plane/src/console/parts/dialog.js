// Asks before an action, and shows what came of it.

import { fill, h } from "../dom.js";
import { problem, refresh } from "./live.js";

/**
 * Opens a form whose button, `verb`, calls `act` with the values of its `fields`. If `act` gives an
 * element, the dialog stays open to show it. Resolves, once it is closed, to whether `act` succeeded.
 */
export function ask({ title, text, fields, verb, danger = false, act }) {
  let isDone = false;
  const outcome = h("div", { role: "status" });
  const confirm = h(danger ? "button.primary.danger" : "button.primary", verb);
  const close = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const onsubmit = async (event) => {
    event.preventDefault();
    confirm.disabled = true;
    // What has been sent cannot be called off.
    fill(close, "Close");
    fill(outcome, h("p.muted", "Waiting for the server…"));
    try {
      const report = await act(Object.fromEntries(new FormData(form)));
      isDone = true;
      if (report instanceof Node) {
        fill(form, h("h2", title), fill(outcome, report), h("div.toolbar", close));
        close.focus();
      } else dialog.close();
    } catch (error) {
      fill(outcome, problem(error));
      confirm.disabled = false;
      // A failure must not go unseen.
      if (!dialog.open && error.status !== 401) open(dialog);
    }
    refresh();
  };
  const form = h(
    "form.stack",
    { onsubmit },
    h("h2", title),
    text && h("p", text),
    fields,
    outcome,
    h("div.toolbar", close, confirm),
  );
  form.reset();
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, form);
  open(dialog);
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(isDone)));
}

function open(dialog) {
  document.body.prepend(dialog);
  dialog.showModal();
}

/** A button that opens a dialog. It has the dialog's `verb` as its text, unless `label` is given. */
export const action = (question, label = question.verb) =>
  h(
    question.danger ? "button.danger" : "button",
    { key: label, onclick: () => ask(question) },
    label,
  );

for (const type of ["hashchange", "unauthorized"])
  addEventListener(type, () => document.querySelectorAll("dialog").forEach((each) => each.close()));
