// Builds elements. Every string on a page passes through here, and becomes a text node.

// Characters that hide or reorder text: controls but tab and newline, and invisible formatting.
const HIDDEN = /[^\P{Cc}\t\n]|[\p{Cf}\p{Zl}\p{Zp}]/gu;

/** The text with each hidden character spelt out, as in `\u{1b}`. */
export const visible = (text) =>
  text.replace(HIDDEN, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);

/** `h("p.note", { title }, child...)`: an element with classes, attributes or `onevent` handlers. */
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

/** A link to a page of the console. */
export const link = (path, ...children) => h("a", { href: `#/${path}` }, children);

function build(create, name, rest) {
  const [tag, ...classes] = name.split(".");
  const element = create(tag);
  element.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (isPresent(value))
      element.setAttribute(key, value === true ? "" : visible(String(value)));
  }
  return fill(element, rest);
}

const isPresent = (value) => value !== null && value !== undefined && value !== false;
