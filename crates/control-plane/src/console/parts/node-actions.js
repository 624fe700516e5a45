// What an administrator may do to nodes.

import { post, remove } from "../api.js";
import { h } from "../dom.js";
import { count, plural } from "../format.js";
import { action } from "./dialog.js";
import { badge, field, nodeLink, notice, table } from "./layout.js";
import { long } from "./long.js";
import { isAway, labels } from "./nodes.js";

export const labelsField = (lines = []) =>
  field(
    "Labels, one name=value on each line",
    h("textarea.lines", { name: "labels", rows: 4, spellcheck: "false" }, lines.join("\n")),
  );

export function parseLabels(text) {
  const lines = text.split("\n").map((line) => line.trim());
  const pairs = lines.filter(Boolean).map((line) => {
    const [, name, value] = line.match(/^([^=]+?)\s*=\s*(.*)$/) ?? [];
    if (!name) throw new Error(`“${line}” is not of the form name=value`);
    return [name, value];
  });
  const twice = pairs.find(([name], nth) => pairs.findIndex(([other]) => other === name) < nth);
  if (twice) throw new Error(`the label “${twice[0]}” is given twice`);
  return Object.fromEntries(pairs);
}

/** It sends only what was edited, so that another's change to a different label stays. */
const editLabels = (node) => ({
  title: `Labels of ${node.id}`,
  text: "Policies see labels, so a change can give or take rights on this node.",
  fields: labelsField(labels(node)),
  verb: "Save",
  act(values) {
    const wanted = parseLabels(values.labels);
    const changed = Object.entries(wanted).filter(([name, value]) => node.labels[name] !== value);
    return post(`nodes/${node.id}/labels`, {
      set: Object.fromEntries(changed),
      remove: Object.keys(node.labels).filter((name) => !Object.hasOwn(wanted, name)),
    });
  },
});

/** With no `nodes`, it is for all of them. */
export const verify = (nodes = []) => ({
  title: `Verify ${nodes[0] ?? "every node"} now`,
  text: "The adversarial suite runs again, against decoys. That can take a few minutes.",
  verb: "Verify now",
  async act() {
    const answers = await post("verify", { nodes });
    const others = answers.filter(({ outcome }) => outcome !== "contained");
    const columns = {
      Node: ({ node }) => nodeLink(node),
      Outcome: ({ outcome }) => badge(outcome === "escaped" ? "bad" : "warn", outcome),
      Why: ({ detail }) => long(detail),
    };
    const [passed, all] = [answers.length - others.length, plural(answers.length, "node")];
    return h(
      "div.stack",
      notice(
        passed > 0 && others.length === 0 ? "good" : "warn",
        `Contained on ${count(passed)} of ${all}.`,
      ),
      others.length > 0 && table(others, columns, null, { most: 10 }),
    );
  },
});

const LOSES_FILES = "Its kept and withheld files can then no longer be fetched.";

const ORDERS = {
  Drain: "It finishes its tasks, and gets no new ones.",
  Resume: "It gets tasks again.",
  Readmit: "It may connect again. Do this only once the copy of its key is destroyed.",
  Revoke: `It is cut off for good, and its tasks end. ${LOSES_FILES}`,
};

const order = (id, verb) =>
  action({
    title: `${verb} ${id}`,
    text: ORDERS[verb],
    verb,
    danger: verb === "Revoke",
    act: () => post(`nodes/${id}/${verb.toLowerCase()}`),
  });

const removal = (id) => ({
  title: `Remove ${id}`,
  text: `It is revoked, and leaves the list. ${LOSES_FILES} Its records stay in the audit log.`,
  verb: "Remove",
  danger: true,
  async act() {
    await remove(`nodes/${id}`);
    location.hash = "#/fleet";
  },
});

/** These states hide whether a node is drained too, so both orders are offered. */
const HIDE_A_DRAIN = ["offline", "quarantined", "stalled", "backlogged"];

export function nodeActions(node) {
  const { id, state, cloned } = node;
  return h(
    "div.toolbar",
    !isAway(node) && action(verify([id])),
    state !== "revoked" && [
      action(editLabels(node), "Edit labels"),
      cloned && order(id, "Readmit"),
      !cloned && state !== "drained" && order(id, "Drain"),
      !cloned && ["drained", ...HIDE_A_DRAIN].includes(state) && order(id, "Resume"),
      order(id, "Revoke"),
    ],
    isAway(node) && action(removal(id)),
  );
}
