// Builds elements. Every string on a page passes through here, and becomes a text node.

import { handle, keyed, patchChildren } from "./patch.js";

export { kept } from "./patch.js";

// Characters that hide or reorder text: controls but tab and newline, and invisible formatting.
const HIDDEN = /[^\P{Cc}\t\n]|[\p{Cf}\p{Zl}\p{Zp}]/gu;

/** The text with each hidden character spelt out, as in `\u{1b}`. */
export const visible = (text) =>
  text.replace(HIDDEN, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);

/**
 * `h("p.note", { title }, child...)`: an element with classes, attributes or `onevent` handlers.
 * The attribute `key` tells `update` which of its siblings it is.
 */
export const h = (name, ...rest) => build((tag) => document.createElement(tag), name, rest);

/** The same, for SVG. */
export const svg = (name, ...rest) =>
  build((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), name, rest);

/** Replaces an element's children. Lists are flattened; null, undefined and false are left out. */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) element.append(child);
    else if (isPresent(child)) element.append(visible(String(child)));
  }
  return element;
}

/** The same, but it changes only what differs. */
export function update(element, ...children) {
  const focused = document.activeElement;
  patchChildren(element, h("div", children));
  // An element that has moved among its siblings has lost the focus.
  if (focused !== document.activeElement) focused?.focus({ preventScroll: true });
  return element;
}

/** A link to a page of the console. */
export const link = (path, ...children) => h("a", { href: `#/${path}` }, children);

function build(create, name, rest) {
  const [tag, ...classes] = name.split(".");
  const element = create(tag);
  element.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  const handlers = {};
  for (const [key, value] of Object.entries(attributes)) {
    if (!isPresent(value)) continue;
    if (key.startsWith("on")) handlers[key.slice(2)] = value;
    else if (key === "key") keyed(value, element);
    else element.setAttribute(key, value === true ? "" : visible(String(value)));
  }
  handle(element, handlers);
  return fill(element, rest);
}

const isPresent = (value) => value !== null && value !== undefined && value !== false;
