// Words and colours for the agent's judgements of a job or a process.

import { age, words } from "./format.js";
import { html } from "./html.js";
import { findingLink, processLink } from "./links.js";

/** The most worrying state comes first, as in the agent. */
export const STATES = ["failing", "stuck", "waiting", "running", "idle", "not_traced", "excluded"];
export const SEVERITIES = ["critical", "warning", "info"];
const STATE_TONES = { failing: "critical", stuck: "critical", waiting: "warning", running: "well" };
const HOLD_UPS = { waited_for: "waited for", slow: "slow rank" };
const HOLD_UP_FINDINGS = ["rank_waited_for", "rank_slow"];

export function processName({ rank, comm, pid }) {
  return rank == null ? `${comm} ${pid}` : `rank ${rank} · ${comm} ${pid}`;
}

/**
 * `row` is the job, or one of its processes. Nothing in a job is green while the job or one of its
 * devices has a finding.
 */
function stateBadge(row, job) {
  const tone = STATE_TONES[row.state] ?? "neutral";
  const hasFinding = row.worst_finding || job?.worst_finding || job?.device_finding;
  const text = words(row.state) + (row.state_seconds == null ? "" : ` ${age(row.state_seconds)}`);
  return html`<b class="toned ${hasFinding && tone === "well" ? "neutral" : tone}">${text}</b>`;
}

export function jobStatus(job) {
  return [...ownStatus(job), deviceFindingLink(job)];
}

function deviceFindingLink({ device_finding: mark, worst_finding, devices }) {
  if (!mark || mark.key === worst_finding?.key) return null;
  const kind = devices.some((name) => name.startsWith("NPU")) ? "device" : "GPU";
  return findingLink(mark, `finding on its ${kind}`);
}

function ownStatus(job) {
  const mark = job.worst_finding;
  const culprit = job.processes.find((process) => process.pid === job.held_up_by_pid);
  if (!culprit) return [stateBadge(job, job), mark && findingLink(mark)];
  const text = `waits for ${culprit.rank == null ? processName(culprit) : `rank ${culprit.rank}`}`;
  return HOLD_UP_FINDINGS.includes(mark?.kind)
    ? [stateBadge(job, job), findingLink(mark, text)]
    : [stateBadge(job, job), mark && findingLink(mark), processLink(culprit.pid, text)];
}

export function processStatus(process, job) {
  const holdUp = process.holds_up && (HOLD_UPS[process.holds_up] ?? "holds others up");
  const mark = process.worst_finding;
  // The job's own row links to the finding that its ranks share.
  const isOwnFinding = mark && mark.key !== job?.worst_finding?.key;
  return [
    stateBadge(process, job),
    holdUp && html`<b class="badge ${mark?.severity ?? "critical"}">${holdUp}</b>`,
    isOwnFinding && !holdUp && findingLink(mark),
  ];
}
