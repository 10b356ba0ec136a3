// Formats figures for people to read, in the units that the command line uses.

export const DASH = "–";
const AGE_UNITS = [
  [86400, "days"],
  [3600, "h"],
  [60, "min"],
];
const PROPER_WORDS = {
  ecc: "ECC",
  gpu: "GPU",
  npu: "NPU",
  nvlink: "NVLink",
  nvswitch: "NVSwitch",
  pcie: "PCIe",
  xid: "Xid",
};

/** A figure that is not known is shown as a dash, and never as zero. */
export const orDash = (value, show) => (value == null ? DASH : show(value));

export const percent = (ratio) => `${Math.round(ratio * 100)}%`;
export const count = (value) => scaled(value, 1000, ["", "k", "M", "G"]);
export const bytes = (value) => scaled(value, 1024, [" B", " KiB", " MiB", " GiB", " TiB", " PiB"]);
export const bytesOf = (used, total) => `${orDash(used, bytes)} of ${orDash(total, bytes)}`;
export const plural = (number, one, many = `${one}s`) => `${number} ${number === 1 ? one : many}`;
export const date = (timestampSeconds) => new Date(timestampSeconds * 1000);

/** Formats a short time, such as that of a step, with about three digits. */
export const time = (seconds) => scaled(seconds * 1e6, 1000, [" µs", " ms", " s"]);

/** Formats how long something has lasted, in one whole unit. */
export function age(seconds) {
  const [size, unit] = AGE_UNITS.find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.floor(Math.max(seconds, 0) / size)} ${unit}`;
}

export function growth(bytesPerSecond) {
  return `${bytesPerSecond < 0 ? "↓" : "↑"} ${bytes(Math.abs(bytesPerSecond) * 60)}/min`;
}

/** Turns a name in the JSON, such as `gpu_fatal_xid`, into "GPU fatal Xid". */
export function words(name) {
  return name.replaceAll("_", " ").replace(/\w+/g, (word) => PROPER_WORDS[word] ?? word);
}

/** Shortens "GPU 0", "GPU 1", "GPU 2" and "GPU 5" to "GPU 0–2, 5". */
export function deviceList(names) {
  const runs = [];
  for (const name of names) {
    const [, kind, index] = name.match(/^(\w+) (\d+)$/) ?? [];
    const last = runs.at(-1);
    const isSameKind = kind && last?.kind === kind;
    if (isSameKind && last.end + 1 === Number(index)) {
      last.end += 1;
      last.text = `${last.start}–${index}`;
    } else {
      const start = isSameKind ? index : name;
      runs.push({ kind, start, end: Number(index), text: start });
    }
  }
  return runs.map((run) => run.text).join(", ");
}

function scaled(value, step, units) {
  let index = 0;
  for (; value >= 999.5 && index + 1 < units.length; index++) value /= step;
  return (value < 100 ? Number(value.toPrecision(3)) : Math.round(value)) + units[index];
}
