// Numbers and times, as people read them.

export const count = (number) => number.toLocaleString("en");

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export function bytes(number) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(number, 1)) / 10));
  return `${round(number / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function duration(ms) {
  if (ms < 1000) return `${round(ms)} ms`;
  if (ms < 60_000) return `${round(ms / 1000)} s`;
  return ms < 3_600_000 ? `${round(ms / 60_000)} min` : `${round(ms / 3_600_000)} h`;
}

/** In UTC, like the audit log and the command line. */
export const dateAndTime = (time) => new Date(time).toISOString().slice(0, 19).replace("T", " ");

export const words = (name) => name.replaceAll("_", " ");

export const requester = ({ name, via }) => (via ? `${name} via ${via}` : name);

/** A command, quoted so that its arguments can be told apart. */
export const command = (argv) =>
  argv
    .map((arg) => (/^[\w@%+=:,./{}-]+$/.test(arg) ? arg : `'${arg.replaceAll("'", "'\\''")}'`))
    .join(" ");

const round = (number) => Number(number.toFixed(number < 100 ? 1 : 0));
