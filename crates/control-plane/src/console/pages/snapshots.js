// The saved files of open sandboxes.

import { get, remove } from "../api.js";
import { fill, h } from "../dom.js";
import { bytes, requester } from "../format.js";
import { action } from "../parts/dialog.js";
import { card, heading, live, nodeLink, runLink, table, time } from "../parts/layout.js";

const removal = ({ id }) => ({
  title: "Remove this snapshot",
  text: "Nobody can start from it any more. Sandboxes that already did go on.",
  verb: "Remove",
  danger: true,
  act: () => remove(`snapshots/${id}`),
});

export default function snapshots(root, { caller, may, signal }) {
  const owns = ({ name, via }) => may("run", "delegate") && (via ?? name) === caller.name;
  const columns = {
    Snapshot: ({ id }) => h("code.id", id),
    Task: ({ task, image }) => [task, image && h("div.label", image.split("@")[0])],
    Caller: (snapshot) => requester(snapshot.caller),
    Sandbox: ({ sandbox }) => runLink(sandbox),
    Size: (snapshot) => h("span.id", bytes(snapshot.bytes)),
    "Kept on": ({ in_registry, node }) =>
      in_registry ? "the registry" : nodeLink(node, may("view", "admin")),
    "Saved (UTC)": ({ created }) => time(created),
    "Expires (UTC)": ({ expires }) => time(expires),
    "": (snapshot) => (may("admin") || owns(snapshot.caller)) && action(removal(snapshot)),
  };
  const empty = "No snapshot. Save one with “stockade sandbox snapshot”.";
  const render = (all) => card(null, table(all.toReversed(), columns, empty, { most: 100 }));
  fill(
    root,
    heading("Snapshots"),
    live({ signal, load: () => get("snapshots"), render, every: 5000 }),
  );
}
