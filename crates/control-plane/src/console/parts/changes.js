// What one policy folder changes in the grants of another.

import { h } from "../dom.js";
import { count } from "../format.js";
import { badge, nothing, rules, table } from "./layout.js";

const MOST_SHOWN = 500;
const DIRECTIONS = {
  more: ["warn", "+ more"],
  less: ["good", "− less"],
  unsettled: ["warn", "? unsettled"],
};

export function changes(difference, revision) {
  // One rule often changes every task alike.
  const alike = Map.groupBy(difference.changes, ({ task, ...change }) => JSON.stringify(change));
  const rows = Array.from(alike.values(), (all) => ({
    ...all[0],
    tasks: all.map(({ task }) => task ?? "all"),
  }));
  const columns = {
    Grants: ({ direction }) => badge(...DIRECTIONS[direction]),
    Change: ({ what, when }) => [h("code", what), when && h("div.muted", "when ", when)],
    Tasks: ({ tasks }) => tasks.join(", "),
    // The rule behind a loss may be gone from this revision.
    Rule: ({ policy, direction }) => policy && rules([policy], direction === "more" && revision),
  };
  const removals = {
    Checks: ({ changed }) => badge("warn", changed ? "changed" : "removed"),
    Kind: ({ kind }) => kind,
    Name: ({ name }) => name,
  };
  return h(
    "div.stack.changes",
    difference.removed && table(difference.removed.slice(0, MOST_SHOWN), removals),
    table(rows.slice(0, MOST_SHOWN), columns, "No task's grant changes."),
    rows.length > MOST_SHOWN &&
      nothing(`${count(rows.length - MOST_SHOWN)} more: see “stockade policy diff”.`),
  );
}
