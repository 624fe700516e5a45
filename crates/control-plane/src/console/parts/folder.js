// A policy folder's files. The API has them in base64, and a file that is not edited keeps its bytes.

import { h } from "../dom.js";

/** A file's text as the server reads it, so that lines and columns agree, and how it was saved. */
export function read(base64) {
  const bytes = Uint8Array.from(atob(base64), (c) => c.charCodeAt(0));
  const encoding = encodingOf(bytes);
  const raw = new TextDecoder(encoding, { ignoreBOM: true }).decode(bytes);
  const lineEnd = ["\r\n", "\r"].find((end) => raw.includes(end)) ?? "\n";
  return {
    text: raw.replace(/^\ufeff+|\x1a+$/g, "").replace(/\r\n?/g, "\n"),
    form: { encoding, lineEnd, hasMark: raw.startsWith("\ufeff") },
  };
}

export const decode = (base64) => read(base64).text;

function encodingOf([first, second]) {
  if ((first === 0xff && second === 0xfe) || (first && second === 0)) return "utf-16le";
  if ((first === 0xfe && second === 0xff) || (first === 0 && second)) return "utf-16be";
  return "utf-8";
}

/** The bytes of `text`, saved in the `form` that `read` gave. */
export function write(text, { encoding, lineEnd, hasMark }) {
  // Without a mark, UTF-16 is recognised only if its first character is a Latin one.
  const needsMark = hasMark || (encoding !== "utf-8" && !/^[\x01-\x7f]/.test(text));
  const raw = (needsMark ? "\ufeff" : "") + text.toWellFormed().replaceAll("\n", lineEnd);
  const bytes = encoding === "utf-8" ? new TextEncoder().encode(raw) : utf16(raw, encoding);
  return btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
}

function utf16(text, encoding) {
  const view = new DataView(new ArrayBuffer(2 * text.length));
  for (let at = 0; at < text.length; at++)
    view.setUint16(2 * at, text.charCodeAt(at), encoding === "utf-16le");
  return new Uint8Array(view.buffer);
}

/** A button for each file. */
export const fileTabs = (names, current, open) =>
  names
    .toSorted()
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
