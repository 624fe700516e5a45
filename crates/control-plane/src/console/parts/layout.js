// The pieces that pages are made of.

import { fill, h, kept, link } from "../dom.js";
import { count, dateAndTime, words } from "../format.js";
import { problem } from "./live.js";
import { long } from "./long.js";

export { live, problem, refresh } from "./live.js";

export const heading = (title, ...beside) => h("div.heading", h("h1", title), beside);

export const card = (title, ...children) =>
  h("section.card", { key: [title].flat()[0] }, title && h("h2", title), children);

export const field = (label, input) => h("label.field", h("span", label), input);

export const checkbox = (name, label) =>
  h("label.checkbox", h("input", { type: "checkbox", name }), label);

/** `options` maps each value to its text. */
export const select = (name, options) =>
  h(
    "select",
    { name },
    Object.entries(options).map(([value, text]) => h("option", { value }, text)),
  );

export const note = (...children) => h("p.label", children);

export const notice = (tone, ...children) => h(`p.notice.${tone}`, children);

export const nothing = (text) => h("p.nothing", text);

/** `tone` is good, warn, bad, busy or plain. */
export const badge = (tone, text) => h(`span.badge.${tone ?? "plain"}`, words(text));

const SUITE = {
  contained: ["good", "passed"],
  unavailable: ["good", "passed what the host can try"],
  inconclusive: ["warn", "inconclusive"],
  escaped: ["bad", "escaped"],
};

/** The overall verdict of a pass of the suite. */
export const suiteVerdict = (verdict) => badge(...SUITE[verdict]);

export const time = (value) => h("time", { datetime: value }, dateAndTime(value));

/** Each of `pairs` that has a value, under its name. */
export const facts = (pairs) =>
  h(
    "dl.facts",
    Object.entries(pairs).map(
      ([name, value]) => value != null && h("div", h("dt", name), h("dd", value)),
    ),
  );

/**
 * `columns` maps each heading to the cell that it makes of a row; the heading "" is for buttons.
 * Rows after the first `most` are folded away until they are asked for.
 */
export function table(rows, columns, whenEmpty, { most = Infinity } = {}) {
  if (rows.length === 0) return nothing(whenEmpty);
  const head = h(
    "tr",
    Object.keys(columns).map((name) => h("th", name)),
  );
  const body = rows.map((row, nth) =>
    h(
      "tr",
      { key: row.seq ?? row.id ?? row.revision, "data-folded": nth >= most },
      Object.entries(columns).map(([name, cell]) =>
        h("td", { "data-label": name }, blankIfEmpty(cell(row))),
      ),
    ),
  );
  return h(
    "div.scroll",
    h("table.list", h("thead", head), h("tbody", body)),
    rows.length > most && h("details.unfold", h("summary", `All ${count(rows.length)} rows`)),
  );
}

const blankIfEmpty = (content) => (content === "" ? null : content);

/** A run's link, by the end of its id. */
export const runLink = (id) => h("code.id", { title: id }, link(`runs/${id}`, `…${id.slice(-6)}`));

export const nodeLink = (id, hasPage = true) =>
  h("code.id", hasPage ? link(`fleet/${id}`, id) : id);

/** The start of a hash. A click selects all of it. */
export const digest = (hex) => hex && h("code.digest.short", { title: hex }, hex);

/** Warns that a list lacks the part of some nodes, given with the reason of each. */
export function unanswered(reasons) {
  const nodes = Object.keys(reasons);
  const text = "This list may be incomplete. No answer came from ";
  return nodes.length > 0 && notice("warn", text, long(nodes.join(", ")), ".");
}

/** The ids of policies, each a link to its text if the revision is known. */
export const rules = (ids, revision) =>
  ids.map((id) => {
    const hasText = revision && !id.startsWith("built-in ");
    const page = `policies/${revision}?rule=${encodeURIComponent(id)}`;
    return [h("code.rule", hasText ? link(page, id) : id), " "];
  });

/** An element that shows `render` of what `load` gives, or why that failed. */
export function later(load, render) {
  const element = h("div", nothing("Loading…"));
  load
    .then(render)
    .catch(problem)
    .then((content) => fill(element, content));
  return kept(++loads, element);
}

let loads = 0;

/** A handler that runs `action` with its button disabled, and shows a failure in `outcome`. */
export const attempt = (outcome, action) => async (event) => {
  event.preventDefault();
  const button = event.submitter ?? event.currentTarget;
  button.disabled = true;
  try {
    fill(outcome, await action());
  } catch (error) {
    fill(outcome, problem(error));
  }
  button.disabled = false;
};
