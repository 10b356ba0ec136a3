// Words and colours for the agent's judgements of a job or a process.

import { age, words } from "./format.js";
import { html } from "./html.js";
import { findingLink, processLink } from "./links.js";

/** The most worrying state comes first, as in the agent. */
export const STATES = ["failing", "stuck", "waiting", "running", "idle", "not_traced", "excluded"];
export const SEVERITIES = ["critical", "warning", "info"];
const STATE_TONES = { failing: "critical", stuck: "critical", waiting: "warning", running: "well" };
const HOLD_UPS = { waited_for: "the others wait for it", slow: "it slows the others" };

export function processName({ rank, comm, pid }) {
  return rank == null ? `${comm} ${pid}` : `rank ${rank} · ${comm} ${pid}`;
}

/** `row` is the job, or one of its processes. Nothing in a job with a finding is green. */
function stateBadge(row, job) {
  const tone = STATE_TONES[row.state] ?? "neutral";
  const hasFinding = row.worst_finding || job?.worst_finding;
  const text = words(row.state) + (row.state_seconds == null ? "" : ` ${age(row.state_seconds)}`);
  return html`<b class="toned ${hasFinding && tone === "well" ? "neutral" : tone}">${text}</b>`;
}

export function jobStatus(job) {
  const culprit = job.processes.find((process) => process.pid === job.held_up_by_pid);
  const name = culprit && (culprit.rank == null ? processName(culprit) : `rank ${culprit.rank}`);
  return [
    stateBadge(job, job),
    job.worst_finding && findingLink(job.worst_finding),
    culprit && processLink(culprit.pid, `waits for ${name}`),
  ];
}

export function processStatus(process, job) {
  const holdUp = process.holds_up && (HOLD_UPS[process.holds_up] ?? "it holds the others up");
  const mark = process.worst_finding;
  // The job's own row links to the finding that its ranks share.
  const isOwnFinding = mark && mark.key !== job?.worst_finding?.key;
  return [
    stateBadge(process, job),
    holdUp && html`<b class="badge ${mark?.severity ?? "critical"}">${holdUp}</b>`,
    isOwnFinding && !holdUp && findingLink(mark),
  ];
}
