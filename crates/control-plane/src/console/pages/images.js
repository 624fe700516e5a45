// The images that tasks name, and those that nodes hold.

import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { badge, card, digest, heading, live, note, table } from "../parts/layout.js";
import { long } from "../parts/long.js";
import { someNodes } from "../parts/nodes.js";

const COLUMNS = {
  Image: ({ name }) => h("code", name),
  Tags: ({ tags }) => tags.join(", "),
  "SHA-256": ({ hash }) => (hash ? digest(hash) : badge("warn", "resolved at each run")),
  Tasks: ({ tasks }) => long(tasks.join(", "), { most: 80 }) || h("span.muted", "none"),
  "Held by": ({ nodes }) => (nodes.length > 0 ? someNodes(nodes) : badge("warn", "no node")),
};

function row(image) {
  const [name, hash] = image.reference.split("@sha256:");
  return { ...image, id: image.reference, name, hash };
}

export default function images(root, { signal }) {
  const render = (all) =>
    card(
      null,
      table(all.map(row), COLUMNS, "No task names an image, and no node holds one.", { most: 100 }),
      all.length > 0 && note("Each connected node reports the 256 images that it used last."),
    );
  fill(root, heading("Images"), live({ signal, load: () => get("images"), render, every: 5000 }));
}
