// The pieces that pages are made of.

import { fill, h, link } from "../dom.js";
import { dateAndTime, words } from "../format.js";

export const heading = (title, ...beside) => h("div.heading", h("h1", title), beside);

export const card = (title, ...children) => h("section.card", title && h("h2", title), children);

export const field = (label, input) => h("label.field", h("span", label), input);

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

export const problem = ({ message, hint }) =>
  h("div.problem", { role: "alert" }, h("strong", message), hint && h("p", hint));

/** `columns` maps each heading to the cell that it makes of a row. */
export function table(rows, columns, whenEmpty) {
  if (rows.length === 0) return nothing(whenEmpty);
  const head = h(
    "tr",
    Object.keys(columns).map((name) => h("th", name)),
  );
  const body = rows.map((row) =>
    h(
      "tr",
      Object.values(columns).map((cell) => h("td", cell(row))),
    ),
  );
  return h("div.scroll", h("table", h("thead", head), h("tbody", body)));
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
  return element;
}

/**
 * The same, but it asks again until `signal` fires or `isFinal` holds. It draws only a change, so a
 * selection survives. After a failure it keeps the last answer, marked as stale.
 */
export function live({ signal, load, render, every = 2000, isFinal = () => false }) {
  const [warning, content] = [h("div"), h("div.stack", nothing("Loading…"))];
  let shown;
  const refresh = async () => {
    if (signal.aborted) return;
    if (document.hidden && shown) return setTimeout(refresh, every);
    try {
      const answer = await load();
      const text = JSON.stringify(answer);
      if (text !== shown) fill(content, render(answer));
      shown = text;
      fill(warning);
      content.classList.remove("stale");
      if (isFinal(answer)) return;
    } catch (error) {
      fill(warning, problem(error));
      content.classList.add("stale");
      if (!shown) fill(content);
      if (error.status < 429) return;
    }
    setTimeout(refresh, every);
  };
  refresh();
  return h("div.stack", warning, content);
}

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
