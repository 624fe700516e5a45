// Lists that are shown a page at a time, newest first.

import { get, parameters } from "../api.js";
import { h, link } from "../dom.js";
import { card, live } from "./layout.js";

export const PAGE_SIZE = 50;

/**
 * One page of a list, with links to others. `load` gives its `entries`, and the `next` page's
 * `before` if there is one. An older page keeps itself current only while an entry `mayChange`.
 */
export function paged({ section, query, signal, load, render, mayChange = () => false }) {
  const to = (before, text) => link(`${section}?${parameters({ ...query, before })}`, text);
  return live({
    signal,
    load,
    isFinal: ({ entries }) => Boolean(query.before) && !entries.some(mayChange),
    render: ({ entries, next }) =>
      card(
        null,
        render(entries),
        h("div.pager", query.before && to(null, "← Newest"), next && to(next, "Older →")),
      ),
  });
}

/** A `load` for a route that gives a plain list, in which `key` orders the entries. */
export const listOf = (route, key, query) => async () => {
  const entries = await get(route, { ...query, limit: PAGE_SIZE + 1 });
  return {
    entries: entries.slice(0, PAGE_SIZE),
    next: entries[PAGE_SIZE] && entries[PAGE_SIZE - 1][key],
  };
};
