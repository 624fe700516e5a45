// Asks a draft one question, as `stockade policy explain` does.

import { post } from "../api.js";
import { fill, h } from "../dom.js";
import { badge, field, problem, rules } from "../parts/layout.js";

/** Each action, with an example of its resource and of its context. */
const ACTIONS = {
  read: ["/srv/data/a.csv"],
  write: ["/srv/data/a.csv"],
  execute: ["/usr/bin/python3"],
  connect: ["api.example.com:443"],
  request: ["api.example.com:443", "method=GET path=/v1"],
  reachPrivate: ["db.internal:5432", "address=10.0.0.5"],
  useSecret: ["API_KEY", "host=api.example.com"],
  install: ["pypi/pandas", "version=2.2.3"],
  release: ["formula", "path=report.csv"],
  useImage: ["registry.example/team/app"],
  beRoot: ["registry.example/team/app, or host"],
  snapshot: ["registry.example/team/app, or host"],
  restore: ["registry.example/team/app, or host", "owner=ann origin=shell"],
  expose: ["3000, or 3000@registry.example/team/app"],
  run: ["a task, if not this one", "memory=2GiB"],
};

export function explainer(draft, caller) {
  const input = (name, attributes) => h("input", { name, spellcheck: "false", ...attributes });
  const [task, resource, context] = [
    h("select", { name: "task" }),
    input("resource"),
    input("context"),
  ];
  const action = h(
    "select",
    { name: "action", onchange: suggest },
    Object.keys(ACTIONS).map(option),
  );
  const who = input("caller", { value: caller.name, required: true });
  const groups = input("groups", { value: caller.groups.map(quoted).join(", ") });
  const [node, labels] = [
    input("node", { value: "local", required: true }),
    input("labels", { placeholder: "zone=eu, gpu=yes" }),
  ];
  const answer = h("div.answer", { role: "status" });
  let asked = 0;

  function suggest() {
    [resource.placeholder, context.placeholder = ""] = ACTIONS[action.value];
    resource.required = action.value !== "run";
  }
  /** Drops the answer, also one that is still on its way. */
  function forget() {
    asked += 1;
    fill(answer);
  }
  async function ask() {
    const question = {
      task: task.value,
      action: action.value,
      resource: resource.value.trim(),
      context: pairs(context.value),
      caller: { name: who.value.trim(), groups: names(groups.value) },
      node: { name: node.value.trim(), labels: pairs(labels.value) },
    };
    const decision = await post(draft.route("explain"), { folder: draft.folder, ...question });
    return [verdict(decision), h("p.muted", worded(question))];
  }
  async function onsubmit(event) {
    event.preventDefault();
    forget();
    const mine = asked;
    const shown = await ask().catch(problem);
    if (mine === asked) fill(answer, shown);
  }

  suggest();
  return {
    element: h(
      "form.stack",
      { onsubmit, oninput: forget, onchange: ({ target }) => target.matches("select") && forget() },
      h("div.row", field("Task", task), field("Action", action), field("Resource", resource)),
      h(
        "details",
        h("summary", "Context, caller and node"),
        h("div.row", field("Context", context)),
        h("div.row", field("Caller", who), field("Groups", groups)),
        h("div.row", field("Node", node), field("Node's labels", labels)),
      ),
      h("div", h("button", "Explain")),
      answer,
    ),
    forget,
    offer(tasks) {
      const chosen = task.value;
      fill(task, tasks.map(option));
      if (tasks.includes(chosen)) task.value = chosen;
      else if (chosen) forget();
    },
  };
}

const option = (name) => h("option", name);

const verdict = ({ allowed, approval, policies, reason, advice, shadowed }) => [
  allowed && [badge("good", "allowed"), " by ", rules(policies)],
  approval.length > 0 && [
    badge("warn", "needs approval"),
    ` of ${approval.join(" or ")}, by `,
    rules(policies),
  ],
  reason && [badge("bad", "denied"), " ", reason],
  advice && h("p", advice),
  shadowed.length > 0 && h("p", "A shadow forbid would deny it: ", rules(shadowed)),
];

/** The question as it was understood. */
function worded({ task, action, resource, context, caller, node }) {
  const listed = (word, items) => (items.length > 0 ? ` ${word} ${items.join(", ")}` : "");
  const entries = (object) =>
    Object.entries(object).map(([key, value]) => `${key}=${quoted(value)}`);
  return [
    action === "run" ? `run ${resource || task}` : `${task}: ${action} ${resource}`,
    listed("with", entries(context)),
    `, for ${caller.name}${listed("in", caller.groups.map(quoted))}`,
    `, on ${node.name}${listed("with", entries(node.labels))}`,
  ];
}

const quoted = (text) => (/[\s,;"]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text);

const unquoted = (text) => text.match(/^"(.*)"$/s)?.[1].replaceAll('""', '"') ?? text;

/** `a, b c, "d,e"` as three names. */
const names = (text) =>
  (text.match(/(?:"[^"]*"|[^,])+/g) ?? []).map((name) => unquoted(name.trim())).filter(Boolean);

/** `a=1, b=2` or `a=1 b=2` as an object. A value lasts until the next key, so it may be a list. */
function pairs(text) {
  const pair =
    /\s*([^\s=,;]+)(?:\s+=\s*|=)((?:"[^"]*")+|.*?)(?:[\s,;]+(?=[^\s=,;]+\s*=)|[\s,;]*$)/y;
  const found = new Map();
  while (text.slice(pair.lastIndex).trim()) {
    const rest = text.slice(pair.lastIndex).trim();
    const [, key, value] = pair.exec(text) ?? [];
    if (!key) throw new Error(`write “${rest}” as KEY=VALUE`);
    if (found.has(key)) throw new Error(`“${key}” is given twice`);
    found.set(key, unquoted(value.trim()));
  }
  return Object.fromEntries(found);
}
