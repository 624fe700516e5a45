// Changes elements in place to match fresh ones, so that focus, scrolling and selection survive.

const HANDLERS = new WeakMap();
const KEYS = new WeakMap();
const KEPT = new WeakSet();

/** Gives an element the handlers that `handlers` names by event, in place of any that it had. */
export function handle(element, handlers) {
  HANDLERS.set(element, handlers);
  for (const type of Object.keys(handlers)) element.addEventListener(type, dispatch);
}

const dispatch = (event) => HANDLERS.get(event.currentTarget)[event.type]?.(event);

/** Says which of its siblings an element is, wherever it comes to stand among them. */
export const keyed = (key, element) => (KEYS.set(element, key), element);

/** For an element with a state of its own: the one on the page stays for as long as `key` does. */
export const kept = (key, element) => (KEPT.add(element), keyed(key, element));

/** Makes the children of `shown` like those of `fresh`, which is used up. */
export function patchChildren(shown, fresh) {
  const unused = Map.groupBy(shown.childNodes, identity);
  const wanted = Array.from(fresh.childNodes).map((node) => {
    const match = unused.get(identity(node))?.shift();
    return match ? patch(match, node) : node;
  });
  for (const nodes of unused.values()) nodes.forEach((node) => node.remove());
  let next = shown.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else shown.insertBefore(node, next);
  }
}

const identity = (node) => `${node.nodeName} ${node.classList?.[0]} ${KEYS.get(node)}`;

function patch(shown, fresh) {
  if (shown instanceof Text) {
    if (shown.data !== fresh.data) shown.data = fresh.data;
  } else if (!KEPT.has(shown)) {
    // Whether a <details> is open is the user's choice.
    for (const name of shown.getAttributeNames())
      if (name !== "open" && !fresh.hasAttribute(name)) shown.removeAttribute(name);
    for (const { name, value } of fresh.attributes)
      if (name !== "open" && shown.getAttribute(name) !== value) shown.setAttribute(name, value);
    handle(shown, HANDLERS.get(fresh) ?? {});
    patchChildren(shown, fresh);
  }
  return shown;
}
