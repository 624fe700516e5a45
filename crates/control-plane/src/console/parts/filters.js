// The form above a list. Its filters live in the page's address.

import { parameters } from "../api.js";
import { h, link } from "../dom.js";
import { field } from "./layout.js";

/** The control that sent the form, which gets the focus back in the next one. */
let lastUsed;

/**
 * `choices` are rows of buttons: `{ label, name, options, many }`, where `options` maps each value to
 * its text. `fields` are inputs: `{ label, name, type }`. A field may share its name with a row.
 */
export function filters({ section, query, choices, fields }) {
  const isChoice = (name) =>
    choices.some((row) => row.name === name && (row.many || query[name] in row.options));
  const go = (changes) => {
    const typed = [...new FormData(form)].map(([name, value]) => [name, value.trim()]);
    const entered = typed.filter(([name, value]) => value || !isChoice(name));
    const wanted = { ...query, ...Object.fromEntries(entered), ...changes, before: null };
    lastUsed = document.activeElement.dataset.control;
    location.hash = `#/${section}?${parameters(wanted)}`;
  };
  const input = ({ label, name, type, placeholder }) => {
    const value = !isChoice(name) && query[name];
    return field(label, h("input", { name, type, placeholder, value, "data-control": name }));
  };
  const isFiltered = Object.keys(query).some((name) => name !== "before");
  const isTyped = fields.some(({ name }) => query[name] && !isChoice(name));
  const form = h(
    "form.card.filters",
    { onsubmit: (event) => (event.preventDefault(), go()) },
    choices.map((row) => buttons(row, query, go)),
    h(
      "details",
      { open: isTyped || matchMedia("(width >= 720px)").matches },
      h("summary", "More filters"),
      h(
        "div.row",
        fields.map(input),
        h("button.primary", { "data-control": "search" }, "Search"),
        isFiltered && h("span.clear", link(section, "Clear")),
      ),
    ),
  );
  const used = [...form.elements].find(({ dataset }) => lastUsed && dataset.control === lastUsed);
  lastUsed = null;
  queueMicrotask(() => used?.focus());
  return form;
}

function buttons({ label, name, options, many }, query, go) {
  const chosen = query[name]?.split(",") ?? [];
  const button = ([value, text]) => {
    const isOn = chosen.includes(value);
    const others = many ? chosen.filter((each) => each !== value) : [];
    const onclick = () => go({ [name]: (isOn ? others : [...others, value]).join(",") });
    const control = `${name}=${value}`;
    return h(
      "button.chip",
      { type: "button", "aria-pressed": String(isOn), "data-control": control, onclick },
      text,
    );
  };
  return h(
    "div.choices",
    { role: "group", "aria-label": label },
    h("span", label),
    h("div.chips", Object.entries(options).map(button)),
  );
}
