// The invitations with which nodes join.

import { post, remove } from "../api.js";
import { h } from "../dom.js";
import { action } from "./dialog.js";
import { badge, card, checkbox, field, nodeLink, note, select, table, time } from "./layout.js";
import { labelsField, parseLabels } from "./node-actions.js";
import { labelList } from "./nodes.js";

const LIFETIMES = { 3600: "An hour", 86400: "A day", 604800: "A week" };
const TONES = { open: "busy", suspended: "warn" };

export const invite = () => ({
  title: "Invite a node",
  fields: [
    labelsField(),
    field("Can be used for", select("lifetime", LIFETIMES)),
    checkbox("reusable", "Any number of nodes may join with it"),
  ],
  verb: "Invite",
  async act({ labels, lifetime, reusable }) {
    const { token } = await post("invitations", {
      labels: parseLabels(labels),
      reusable: Boolean(reusable),
      lifetime_seconds: Number(lifetime),
    });
    return h(
      "div.stack",
      h("p", "Run this on the new host:"),
      h("pre.terminal.whole", `stockade node --data /var/lib/stockade --join ${token}`),
      note("The token is shown only this once."),
    );
  },
});

const withdrawal = ({ id }) => ({
  title: `Withdraw ${id}`,
  text: "No more nodes can join with it. Those that have joined stay.",
  verb: "Withdraw",
  danger: true,
  act: () => remove(`invitations/${id}`),
});

const COLUMNS = {
  Invitation: ({ id }) => h("code.id", id),
  State: ({ state, reusable }) => [
    badge(TONES[state], state),
    reusable && h("span.label", " reusable"),
  ],
  Labels: labelList,
  "Made by": ({ made_by }) => made_by,
  "Used by": ({ used_by }) => used_by && nodeLink(used_by),
  "Expires (UTC)": ({ expires }) => time(expires),
  "": (invitation) => invitation.state in TONES && action(withdrawal(invitation)),
};

/** Those that can still let a node in come first. */
export function invitations(all) {
  const rows = all.toSorted((a, b) => (b.state in TONES) - (a.state in TONES));
  const most = Math.max(5, rows.filter(({ state }) => state in TONES).length);
  return card("Invitations", table(rows, COLUMNS, "There is none.", { most }));
}
