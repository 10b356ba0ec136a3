// The columns of the table of jobs. A job's row and a process's row have the same fields.

import { bytes, count, DASH, deviceList, growth, percent, time } from "./format.js";
import { html } from "./html.js";
import { processName, SEVERITIES, STATES } from "./status.js";

const estimate = (show) => (value, row) => (row.hasEstimates ? "~" : "") + show(value);
/** Slower growth than this is noise in the table. The detail has the figure. */
const MIN_GROWTH_BYTES_PER_SECOND = 1024 ** 2 / 60;

/**
 * `value` is what a column sorts by, and is null if it is not known. `show` turns it into the
 * cell's contents. The first two columns have no `show`, since their cells hold controls.
 */
export const COLUMNS = [
  { key: "name", title: "Job", value: (row) => row.name ?? processName(row) },
  { key: "state", title: "State", value: urgency },
  { key: "user", title: "User", value: (row) => row.user, show: String },
  { key: "on", title: "On", value: (row) => deviceList(row.devices) || null, show: String },
  figure("step", "Step", "step_seconds", time),
  figure("data-wait", "Data wait", "data_wait_ratio", percent),
  figure("launches", "Launches/s", "launchRate", estimate(count)),
  figure("copied", "Copied/s", "copyRate", estimate(bytes)),
  figure("waiting", "Waiting", "waitRatio", percent),
  figure("memory", "Memory", "memory_bytes", bytes),
  figure("trend", "Memory trend", "memory_growth_bytes_per_second", trend),
  figure("errors", "Errors", "error_count", errors),
];

function figure(key, title, field, show) {
  return { key, title, value: (row) => row[field], show, isFigure: true };
}

/**
 * The rank that holds the others up has the lowest number, and then the row with the worst finding.
 * Among equals, the state decides.
 */
function urgency(row) {
  if (row.holds_up) return -1;
  const position = (list, item) => (list.includes(item) ? list.indexOf(item) : list.length);
  const severity = position(SEVERITIES, row.worst_finding?.severity);
  return severity * (STATES.length + 1) + position(STATES, row.state);
}

function trend(bytesPerSecond) {
  return Math.abs(bytesPerSecond) < MIN_GROWTH_BYTES_PER_SECOND ? "flat" : growth(bytesPerSecond);
}

function errors(number) {
  return number > 0 ? html`<b class="toned warning">${count(number)}</b>` : "0";
}

const SHOWN_COLUMNS = COLUMNS.filter((column) => column.show);

/** Returns the cells after the name and the state. A narrow screen shows each with its title. */
export function plainCells(row) {
  return SHOWN_COLUMNS.map((column) => {
    const value = column.value(row);
    const classes = `${column.isFigure ? "number" : "text"}${value == null ? " unknown" : ""}`;
    const contents = value == null ? DASH : column.show(value, row);
    return html`<td class=${classes} data-title=${column.title}>${contents}</td>`;
  });
}
