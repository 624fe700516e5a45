// The dialogs that block and suspend, and what they report.

import { post } from "../api.js";
import { h } from "../dom.js";
import { plural } from "../format.js";
import { field, notice, runLink, select } from "./layout.js";
import { long } from "./long.js";

const BLOCKING =
  "Its runs end at once, and new ones are refused until the block is lifted. " +
  "A blocked caller can still use the rest of the API.";

const block = (fields, targetOf) => ({
  title: "Block",
  text: BLOCKING,
  fields,
  verb: "Block",
  danger: true,
  act: async (values) => reach("blocked", await post("blocks", targetOf(values))),
});

/** Blocks whatever is typed. */
export const blockAny = () =>
  block(
    h(
      "div.row",
      field("Kind", select("kind", { caller: "Caller", group: "Group", task: "Task" })),
      field("Name", h("input", { name: "name", required: true })),
    ),
    ({ kind, name }) => ({ [kind]: name.trim() }),
  );

/** Blocks one of `targets`, each a kind and a name. */
export const blockOneOf = (targets) =>
  block(
    field(
      "Whom or what",
      select("target", { ...targets.map(([kind, name]) => `The ${kind} ${name}`) }),
    ),
    ({ target }) => Object.fromEntries([targets[target]]),
  );

export const suspend = (name) => ({
  title: "Suspend a caller",
  text:
    "Its runs end, and every route is closed to it, and to the tokens and invitations that it " +
    "made, until it is reinstated.",
  fields: [
    field("Caller", h("input", { name: "caller", value: name, required: true })),
    field("Reason", h("input", { name: "reason" })),
  ],
  verb: "Suspend",
  danger: true,
  act: async ({ caller, reason }) =>
    reach("suspended", await post("suspensions", { caller: caller.trim(), reason })),
});

/** It says that all is well only if every node has confirmed the end of every run. */
function reach(done, outcome) {
  const { confirmed, unreached, ended, unconfirmed, never_seen, tokens, unattributed } = outcome;
  const isConfirmed = unreached.length === 0 && unconfirmed.length === 0;
  const nodes = plural(confirmed + unreached.length, "node");
  return h(
    "div.stack",
    notice(
      isConfirmed ? "good" : "warn",
      `It is ${done}. ${confirmed} of ${nodes} confirmed it, and ${plural(ended, "run")} ended.`,
      tokens?.length > 0 && ` It closed ${plural(tokens.length, "token")} too.`,
    ),
    unconfirmed.length > 0 &&
      notice(
        "bad",
        "Cannot tell whether these runs have ended: ",
        unconfirmed.map((id) => [runLink(id), " "]),
      ),
    unreached.length > 0 &&
      notice("warn", "These nodes apply it when they next connect: ", long(unreached.join(", "))),
    never_seen && notice("warn", "This fleet has never seen that name. Check its spelling."),
    unattributed > 0 &&
      notice("warn", `Still open, since no maker is on record: ${plural(unattributed, "token")}.`),
  );
}
