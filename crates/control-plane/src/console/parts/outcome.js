// Says how a run ended, from its result or from its record in the audit log.

import { plural, words } from "../format.js";
import { badge } from "./layout.js";

/** Linux's signals, from 1. */
const SIGNALS = `HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD
  CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS`.split(/\s+/);

const TONES = { cancelled: "plain", denied: "bad", lost: "bad", error: "bad" };

const signalName = (number) =>
  SIGNALS[number - 1] ? `SIG${SIGNALS[number - 1]}` : `signal ${number}`;

function ending({ status, exit_code: code, signal }) {
  if (status === "signaled") return `killed by ${signalName(signal)}`;
  if (status !== "exited") return status;
  // This is how a shell reports that a signal ended its command.
  return SIGNALS[code - 129] ? `exit ${code} (128 + ${signalName(code - 128)})` : `exit ${code}`;
}

export function outcomeText(result) {
  const { status, limits_hit: limits = [], outputs = [] } = result;
  const withheld = outputs.filter((output) => !output.released).length;
  const reached = limits.length > 0 && `limit: ${words(limits.join(", "))}`;
  const parts = [
    !(status === "limit" && reached) && ending(result),
    reached,
    withheld > 0 && `${plural(withheld, "file")} withheld`,
  ];
  return parts.filter(Boolean).join(", ");
}

/** Green only if nothing at all went wrong. */
export function outcome({ result, open, isFrozen, isWaiting }) {
  if (!result && isWaiting && !isFrozen) return badge("warn", "awaits approval");
  if (!result) return isFrozen ? badge("warn", "frozen") : badge("busy", open ? "open" : "running");
  const text = outcomeText(result);
  return badge(text === "exit 0" ? "good" : (TONES[result.status] ?? "warn"), text);
}
