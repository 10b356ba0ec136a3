// The first section: what is wrong, with its job, its devices, its age and its evidence.

import { choices, choose } from "./choices.js";
import { age, plural } from "./format.js";
import { html, withCode } from "./html.js";
import { deviceLink, idOf, jobLink, processLink } from "./links.js";
import { processName } from "./status.js";

/** More than this many would push the jobs off the screen, so the rest wait behind a button. */
const FIRST_FINDINGS = 5;
const MAX_PROCESS_LINKS = 16;
const MAX_JOB_LINKS = 4;
const ORIGINS = {
  host: "the host's fault",
  job: "the job's fault",
  agent: "the agent cannot see everything",
};

/** The evidence of the first finding that the page shows is open from the start. */
let firstKey;

export function Findings({ overview }) {
  const { findings, unknowns } = overview;
  firstKey ??= findings[0]?.key;
  const shown = choices.showsAllFindings ? findings : findings.slice(0, FIRST_FINDINGS);
  const toggle = () => choose({ showsAllFindings: !choices.showsAllFindings });
  const toggleText = choices.showsAllFindings
    ? `Show only the worst ${FIRST_FINDINGS}`
    : `Show all ${findings.length} findings`;
  const card = (one) => html`<${Finding} key=${one.key} finding=${one} overview=${overview} />`;
  const summary = findings.length ? plural(findings.length, "finding") : "No findings";
  return html`
    <section id="findings" aria-label="Findings" tabindex="-1">
      <h2 aria-live="polite">${summary}</h2>
      <ul class="cards">
        ${shown.map(card)}
      </ul>
      ${findings.length > FIRST_FINDINGS && html`<button onClick=${toggle}>${toggleText}</button>`}
      ${unknowns.map((what) => html`<p key=${what} class="faint">Not known: ${what}.</p>`)}
    </section>
  `;
}

function Finding({ finding, overview }) {
  const { key, severity, job, job_name } = finding;
  const lasted = age(overview.timestamp_seconds - finding.since_timestamp_seconds);
  // A missing GPU has no card, and a job that has ended has no row.
  const hasCard = (name) => overview.devices.some((device) => device.name === name);
  const device = (name) => (hasCard(name) ? deviceLink(name) : html`<span>${name}</span>`);
  return html`
    <li id=${idOf("finding", key)} class="card marked ${severity}" tabindex="-1">
      <h3><span class="badge">${severity}</span> ${finding.summary}</h3>
      <p class="line">
        ${job ? jobLink(job, job_name) : job_name && html`<span>${job_name}</span>`}
        ${finding.devices.map(device)}
        <${DeviceJobs} finding=${finding} overview=${overview} />
        <span>for ${lasted}</span>
        <span class="faint">${ORIGINS[finding.origin]}</span>
      </p>
      <details open=${key === firstKey}>
        <summary>Evidence and advice</summary>
        <ul>
          ${finding.evidence.map((line) => html`<li>${line}</li>`)}
        </ul>
        <p>${withCode(finding.advice)}</p>
        <${ProcessLinks} pids=${finding.live_pids} overview=${overview} />
      </details>
    </li>
  `;
}

/** A finding about a device names the jobs on that device, and blames none of them. */
function DeviceJobs({ finding, overview }) {
  const jobs = finding.device_jobs.map((key) => overview.jobByKey.get(key)).filter(Boolean);
  if (jobs.length === 0) return null;
  const more = jobs.length - MAX_JOB_LINKS;
  return html`
    <span>${finding.devices.length > 1 ? "on them:" : "on it:"}</span>
    ${jobs.slice(0, MAX_JOB_LINKS).map((job) => jobLink(job.key, job.name))}
    ${more > 0 && html`<span class="faint">and ${more} more</span>`}
  `;
}

function ProcessLinks({ pids, overview }) {
  const processes = pids.map((pid) => overview.processByPid.get(pid)).filter(Boolean);
  if (processes.length === 0) return null;
  const more = processes.length - MAX_PROCESS_LINKS;
  const link = (process) =>
    html`<span key=${process.pid}>${processLink(process.pid, processName(process))}</span>`;
  return html`
    <p class="line">
      ${processes.slice(0, MAX_PROCESS_LINKS).map(link)}
      ${more > 0 && html`<span class="faint">and ${more} more</span>`}
    </p>
  `;
}
