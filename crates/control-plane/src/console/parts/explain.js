// Asks a draft one question, as `stockade policy explain` does.

import { post } from "../api.js";
import { fill, h } from "../dom.js";
import { attempt, badge, field, rules } from "./layout.js";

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
  run: [],
};

export function explainer(route, folder, caller) {
  const input = (name, attributes) => h("input", { name, ...attributes });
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
  const [groups, labels] = [
    input("groups", { value: caller.groups.join(", ") }),
    input("labels", { placeholder: "zone=eu" }),
  ];
  const answer = h("div.answer", { role: "status" });

  function suggest() {
    [resource.placeholder = "", context.placeholder = ""] = ACTIONS[action.value];
  }
  const onsubmit = attempt(answer, async () =>
    verdict(
      await post(route, {
        folder,
        task: task.value,
        action: action.value,
        resource: resource.value,
        context: pairs(context.value),
        caller: {
          name: who.value,
          groups: groups.value
            .split(",")
            .map((group) => group.trim())
            .filter(Boolean),
        },
        node: { name: "local", labels: pairs(labels.value) },
      }),
    ),
  );
  suggest();
  return {
    element: h(
      "form.stack",
      { onsubmit },
      h("div.row", field("Task", task), field("Action", action), field("Resource", resource)),
      h(
        "details",
        h("summary", "Context, caller and node"),
        h("div.row", field("Context", context), field("Node's labels", labels)),
        h("div.row", field("Caller", who), field("Groups", groups)),
      ),
      h("div.row", h("button", "Explain"), answer),
    ),
    forget: () => fill(answer),
    offer(tasks) {
      const chosen = task.value;
      fill(task, tasks.map(option));
      if (tasks.includes(chosen)) task.value = chosen;
    },
  };
}

const option = (name) => h("option", name);

const verdict = ({ allowed, approval, policies, reason, advice }) => [
  allowed && [badge("good", "allowed"), " by ", rules(policies)],
  approval.length > 0 && [
    badge("warn", "needs approval"),
    ` of ${approval.join(" or ")}, by `,
    rules(policies),
  ],
  reason && [badge("bad", "denied"), " ", reason],
  advice && h("p.muted", advice),
];

/** `a=1 b=2` as an object. */
const pairs = (text) =>
  Object.fromEntries(
    (text.match(/\S+/g) ?? []).map((word) => {
      const pair = word.match(/^([^=]+)=(.*)$/);
      if (!pair) throw new Error(`write “${word}” as KEY=VALUE`);
      return pair.slice(1);
    }),
  );
