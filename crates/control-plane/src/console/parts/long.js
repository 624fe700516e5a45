// Long texts: shortened until they are asked for, and marked where the rest is gone for good.

import { fill, h, kept } from "../dom.js";
import { command, count } from "../format.js";

/** The log's limits. It cuts a text at a character's boundary, so up to three bytes earlier. */
const LOGGED_BYTES = 2048;
const LOGGED_ARGUMENTS = 64;

/** At most `most` characters of a text, from its start or its end, with a button for all. */
export function long(text, { most = 240, fromEnd = false } = {}) {
  if (!text || text.length <= most) return text;
  const part = (fromEnd ? `…${text.slice(-most)}` : `${text.slice(0, most)}…`).toWellFormed();
  const [shown, button] = [h("span"), h("button.more", { type: "button" })];
  const show = (isWhole) => {
    fill(shown, isWhole ? text : part);
    fill(button, isWhole ? "Show less" : `Show all ${count(text.length)} characters`);
    button.setAttribute("aria-expanded", isWhole);
    button.onclick = () => show(!isWhole);
  };
  show(false);
  return kept(text, h("span.long", fromEnd ? [button, "\n", shown] : [shown, " ", button]));
}

const isClipped = (text) =>
  text.endsWith("…") && new TextEncoder().encode(text).length >= LOGGED_BYTES;

const gone = (what) => h("span.cut", " ", `Cut: the log keeps ${what}.`);

/** A text of the audit log. */
export const logged = (text) => text && [long(text), isClipped(text) && gone("2 KiB of a text")];

/** A command of the audit log. */
export function loggedCommand(argv, options) {
  const more = argv[LOGGED_ARGUMENTS]?.match(/\d+/)?.[0];
  return [
    long(command(argv.slice(0, LOGGED_ARGUMENTS)), options),
    argv.some(isClipped) && gone("2 KiB of an argument"),
    more && gone(`${LOGGED_ARGUMENTS} arguments, and there were ${more} more`),
  ];
}
