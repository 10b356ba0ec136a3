// The table of jobs. Each job is one row, which opens into a row for each of its processes.

import { choices, choose, keepJobOpen, setJobsOpen } from "./choices.js";
import { COLUMNS, plainCells } from "./columns.js";
import { plural } from "./format.js";
import { html } from "./html.js";
import { arrange, isDescending, sortColumn } from "./job-order.js";
import { idOf, processLink } from "./links.js";
import { jobStatus, processName, processStatus } from "./status.js";
import { isUsingRows } from "./steady.js";

/** No further job is drawn once the table has this many rows. */
const MAX_ROWS = 1200;
const PROCESSES_OF_A_LONG_TABLE = 100;

export function Jobs({ overview }) {
  const { jobs, processes, processes_caveat } = overview;
  const { groups, isHeld } = arrange(jobs, isUsingRows(document.querySelector("#jobs table")));
  const shown = thoseThatFit(groups);
  const areAllOpen = groups.length > 0 && groups.every(({ isOpen }) => isOpen);
  const isLong = processes.length >= PROCESSES_OF_A_LONG_TABLE;
  const keys = groups.map(({ job }) => job.key);
  const onInput = (event) => choose({ filter: event.target.value });
  return html`
    <section id="jobs" aria-label="Jobs" tabindex="-1">
      <div class="line">
        <h2>${jobs.length === 0 && processes_caveat ? "Jobs" : plural(jobs.length, "job")}</h2>
        <span class="faint">
          ${processes.length > 0 && plural(processes.length, "process", "processes")}
        </span>
        <span class="held caveat">${isHeld && "The order is held while you use the rows."}</span>
        <input
          id="filter"
          type="search"
          aria-label="Filter"
          placeholder="Filter by name, GPU or state"
          value=${choices.filter}
          onInput=${onInput}
        />
        <button onClick=${() => setJobsOpen(keys, !areAllOpen)}>
          ${areAllOpen ? "Close all" : "Open all"}
        </button>
      </div>
      ${processes_caveat && html`<p class="caveat">${processes_caveat}</p>`}
      ${
        shown.length > 0 &&
        html`
          <table class=${isLong ? "card long" : "card"} aria-label="Jobs and their processes">
            <thead>
              <tr>
                ${COLUMNS.map(heading)}
              </tr>
            </thead>
            ${shown.map(jobRows)}
          </table>
        `
      }
      <p class="faint" role="status">${whatIsLeftOut(overview, groups.length, shown.length)}</p>
    </section>
  `;
}

function thoseThatFit(groups) {
  let rows = 0;
  return groups.filter((group) => {
    const hasRoom = rows < MAX_ROWS;
    rows += 1 + group.processes.length;
    return hasRoom;
  });
}

function whatIsLeftOut({ jobs, processes_caveat }, matching, shown) {
  if (jobs.length === 0) return processes_caveat ? "" : "No process is known to use a device.";
  if (matching === 0) return "No job matches the filter.";
  if (shown < matching) return `${matching - shown} more jobs have no room. A filter finds them.`;
  return matching < jobs.length ? `The filter leaves ${matching} of ${jobs.length} jobs.` : "";
}

function heading(column) {
  const isSorted = column === sortColumn();
  const direction = isDescending() ? "descending" : "ascending";
  const onClick = () => choose({ sort: column.key, isReversed: isSorted && !choices.isReversed });
  return html`
    <th class=${column.isFigure ? "number" : ""} aria-sort=${isSorted ? direction : null}>
      <button onClick=${onClick}>${column.title}</button>
    </th>
  `;
}

function jobRows({ job, isOpen, processes }) {
  const hasRanks = job.processes.every((process) => process.rank != null);
  const size = hasRanks ? plural(job.pids.length, "rank") : `${job.pids.length} processes`;
  const toggle = () => setJobsOpen([job.key], !isOpen);
  // A job that has opened by itself must not close by itself while the reader is in it.
  const onFocusIn = () => isOpen && keepJobOpen(job.key);
  const classes = job.worst_finding ? `marked ${job.worst_finding.severity}` : "";
  return html`
    <tbody key=${job.key} class=${classes} onfocusin=${onFocusIn}>
      <tr class="job">
        <td class="name">
          <button id=${idOf("job", job.key)} aria-expanded=${isOpen} onClick=${toggle}>
            ${job.name}
          </button>
          ${job.pids.length > 1 && html`<span class="faint">${size}</span>`}
        </td>
        <td class="state">${jobStatus(job)}</td>
        ${plainCells(job)}
      </tr>
      ${processes.map((process) => processRow(process, job))}
    </tbody>
  `;
}

function processRow(process, job) {
  return html`
    <tr key=${process.pid} class=${process.holds_up ? "process holds-up" : "process"}>
      <td class="name">${shortName(process)}</td>
      <td class="state">${processStatus(process, job)}</td>
      ${plainCells(process)}
    </tr>
  `;
}

/** A rank's row has no room for its command, which the detail has. */
function shortName(process) {
  const { pid, rank } = process;
  if (rank == null) return processLink(pid, processName(process));
  return [processLink(pid, `rank ${rank}`), html`<span class="faint">pid ${pid}</span>`];
}
