// What a task may do, and the rule behind each part of it.

import { h } from "../dom.js";
import { bytes, count, duration } from "../format.js";
import { badge, facts, rules, table } from "./layout.js";

export function grant(summary, revision) {
  const { image, mounts, user, storage, limits, paths, entitlements, dangers } = summary;
  const others = entitlements.map((each) => ({
    what: badge(each.permits ? "plain" : "bad", each.permits ? each.action : `no ${each.action}`),
    where: [
      h("code", each.resource),
      each.when && h("div.muted", "when ", each.when),
      each.approval && h("div.muted", "with the approval of ", each.approval),
    ],
    policies: [each.policy],
  }));
  const columns = {
    May: (row) => row.what,
    Where: (row) => row.where,
    Rule: (row) => rules(row.policies, revision),
  };
  return [
    facts({
      "Each run needs the approval of": summary.run_approval?.groups.join(" or "),
      Image: image,
      Mounts: mounts?.join(", "),
      User: user,
      Storage: storage,
      Memory: bytes(limits.memory_bytes),
      CPUs: limits.millicpus / 1000,
      Processes: count(limits.processes),
      "Wall time": duration(limits.wall_ms),
      "CPU time": duration(limits.cpu_ms),
      Disk: bytes(limits.disk_bytes),
      Output: bytes(limits.output_bytes),
      Network: bytes(limits.network_bytes),
    }),
    dangers.map(({ policy, message }) => h("p.notice.warn", rules([policy], revision), message)),
    table([...pathRows(paths), ...others], columns, "Nothing."),
  ];
}

/** One row for all the paths that get the same access from the same rules. */
function pathRows(paths) {
  const named = paths.filter((region) => region.path !== "/" || region.allowed.read);
  const alike = Map.groupBy(named, ({ allowed, policies }) => JSON.stringify([allowed, policies]));
  return Array.from(alike.values(), (regions) => {
    const actions = Object.keys(regions[0].allowed).filter((action) => regions[0].allowed[action]);
    return {
      what: actions.length > 0 ? badge("plain", actions.join(", ")) : badge("bad", "no access"),
      where: h(
        "div.words",
        regions.map((region) => h("code", region.path)),
      ),
      policies: regions[0].policies,
    };
  });
}
