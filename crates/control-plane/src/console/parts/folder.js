// A policy folder's files. The API has them in base64, and a file that is not edited keeps its bytes.

import { h } from "../dom.js";

export const decode = (base64) =>
  new TextDecoder("utf-8", { ignoreBOM: true }).decode(
    Uint8Array.from(atob(base64), (c) => c.charCodeAt(0)),
  );

export const encode = (text) =>
  btoa(Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join(""));

/** A button for each file. */
export const fileTabs = (folder, current, open) =>
  Object.keys(folder)
    .sort()
    .map((name) =>
      h(
        "button.tab",
        { "aria-pressed": String(name === current), onclick: () => open(name) },
        name,
      ),
    );

/** The file and line of the policy with this id. One without `@id` is named after its place. */
export function findRule(folder, id) {
  // A team may leave its own name out of its ids.
  const [, team, short] = id.match(/^([^/]+)\/(.+)$/) ?? [];
  const topFirst = ([a], [b]) => a.startsWith("teams/") - b.startsWith("teams/");
  for (const [file, content] of Object.entries(folder).sort(topFirst)) {
    const owner = file.match(/^teams\/([^/]+)\//)?.[1];
    const ids = owner && owner === team ? [id, short] : [id];
    const index = decode(content)
      .split("\n")
      .findIndex((line) => ids.some((each) => line.includes(`@id("${each}")`)));
    if (index >= 0) return { file, line: index + 1 };
  }
  const [, file, line] = id.match(/^(.+):(\d+)$/) ?? [];
  return Object.hasOwn(folder, file) ? { file, line: Number(line) } : null;
}
