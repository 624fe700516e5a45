// What may be done to a run from its page.

import { post } from "../api.js";
import { h, link } from "../dom.js";
import { bytes, count } from "../format.js";
import { action } from "./dialog.js";
import { notice } from "./layout.js";
import { blockOneOf, suspend } from "./stopping.js";

/** A `lost` run may still be running. */
export const mayBeRunning = ({ result }) => !result || result.status === "lost";

export const thaw = (id) => ({
  title: "Thaw this run",
  text: "Its processes go on from where they were frozen.",
  verb: "Thaw",
  act: () => post(`runs/${id}/thaw`),
});

const freeze = (id) => ({
  title: "Freeze this run",
  text: "Its processes stand still until it is thawed or stopped. After a day it is ended.",
  verb: "Freeze",
  act: () => post(`runs/${id}/freeze`),
});

const stop = (id, isFrozen) => ({
  title: "Stop this run",
  text: isFrozen
    ? "Its files are kept as evidence first, unless that was done since it was frozen."
    : "Its processes are killed, and its files are destroyed.",
  verb: "Stop",
  danger: true,
  act: () => post(`runs/${id}/cancel`),
});

const keep = (id, isFrozen) => ({
  title: "Keep this run's files as evidence",
  text: [
    "Its node keeps a copy of its files, which only administrators can fetch. ",
    !isFrozen && "The task can change them meanwhile, unless you freeze it first.",
  ],
  verb: "Keep evidence",
  async act() {
    const kept = await post(`runs/${id}/keep`);
    return notice(
      kept.incomplete > 0 ? "warn" : "good",
      `Kept ${count(kept.entries)} entries in ${bytes(kept.bytes)}. `,
      kept.incomplete > 0 && `${count(kept.incomplete)} of them are not whole. `,
      link(`evidence/${kept.id}`, "Open the evidence"),
    );
  },
});

/** The buttons that the reader's roles allow. */
export function runActions({ run, now, start, isOwn, isAdmin }) {
  const { id, task, caller } = run;
  const isFrozen = Boolean(now?.frozen);
  const targets = [
    ["caller", caller.name],
    ...(caller.via ? [["caller", caller.via]] : []),
    ...(start?.request.groups ?? caller.groups ?? []).map((group) => ["group", group]),
    ["task", task],
  ];
  return h(
    "div.toolbar",
    isAdmin &&
      !run.result && [action(isFrozen ? thaw(id) : freeze(id)), action(keep(id, isFrozen))],
    (isAdmin || isOwn) && mayBeRunning(run) && action(stop(id, isFrozen)),
    isAdmin && action(blockOneOf(targets)),
    isAdmin && !isOwn && action(suspend(caller.via ?? caller.name)),
  );
}
