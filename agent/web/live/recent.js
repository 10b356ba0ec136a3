// The last section: recent incidents and finished jobs, or the agent's reason for withholding them.

import { age, date, deviceList, percent, plural, words } from "./format.js";
import { html, withCode } from "./html.js";

const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const ENDING_TONES = {
  gpu_fault: "critical",
  fatal_error: "critical",
  out_of_memory: "critical",
  hang: "critical",
  failed: "warning",
  killed: "warning",
};

export function Recent({ overview, recent, trouble }) {
  const notice = `These may be out of date. The page keeps asking the agent, but ${trouble}.`;
  return html`
    <section id="recent" aria-label="Recent" tabindex="-1">
      <h2>Recent incidents and finished jobs</h2>
      ${trouble && html`<p class="caveat">${notice}</p>`}
      ${
        recent?.unavailable
          ? html`<p class="faint">${withCode(recent.unavailable.message)}</p>`
          : recent && html`<${Lists} recent=${recent} overview=${overview} />`
      }
    </section>
  `;
}

function Lists({ recent, overview }) {
  const period = `in the last ${age(recent.window_seconds)}`;
  const list = (title, items, hasMore, command) => html`
    <div>
      <h3>${title} ${period}</h3>
      <ul class="cards">
        ${items}
      </ul>
      ${items.length === 0 && html`<p class="faint">None.</p>`}
      ${hasMore && html`<p class="faint">There are more, which <code>${command}</code> lists.</p>`}
    </div>
  `;
  const incidents = recent.incidents.map((one) => incident(one, overview));
  const jobs = recent.jobs.map((one) => finishedJob(one, overview));
  return html`
    ${recent.caveats.map((caveat) => html`<p class="caveat">${caveat}</p>`)}
    <div class="halves">
      ${list("Incidents", incidents, recent.has_more_incidents, "warpwatch incidents")}
      ${list("Jobs that finished", jobs, recent.has_more_jobs, "warpwatch jobs")}
    </div>
  `;
}

function incident(one, overview) {
  const nameOf = (uuid) => overview.devices.find((device) => device.uuid === uuid)?.name ?? uuid;
  const facts = [
    one.job_names.join(", "),
    deviceList(one.uuids.map(nameOf)),
    one.count > 1 && `${one.count} times`,
    ago(one.last_timestamp_seconds, overview),
  ];
  const began = `It first happened on ${DATE.format(date(one.timestamp_seconds))}.`;
  return entry({
    id: one.id,
    kind: words(one.kind),
    tone: "critical",
    title: one.summary,
    facts,
    evidence: [...one.evidence, began, `Its id is ${one.id}.`],
  });
}

function finishedJob(job, overview) {
  const about = job.is_estimate ? "~" : "";
  const ending = job.ending === "unknown" ? "ending not known" : words(job.ending);
  const facts = [
    job.user,
    `ran ${age(job.end_timestamp_seconds - job.start_timestamp_seconds)}`,
    `${plural(job.gpus, "GPU")}, ${about}${(job.held_gpu_seconds / 3600).toFixed(2)} GPU-hours`,
    job.busy_ratio != null && `${about}${percent(job.busy_ratio)} busy`,
    ago(job.end_timestamp_seconds, overview),
  ];
  const ended = `It ended on ${DATE.format(date(job.end_timestamp_seconds))}.`;
  return entry({
    id: job.id,
    kind: ending,
    tone: ENDING_TONES[job.ending] ?? "neutral",
    title: job.name,
    facts,
    evidence: [...job.ending_evidence, ended],
  });
}

function ago(timestampSeconds, overview) {
  return `${age(overview.timestamp_seconds - timestampSeconds)} ago`;
}

function entry({ id, kind, tone, title, facts, evidence }) {
  return html`
    <li key=${id} class="card">
      <div><b class="toned ${tone}">${kind}</b> ${title}</div>
      <div class="faint">${facts.filter(Boolean).join(" · ")}</div>
      <details>
        <summary>Evidence</summary>
        <ul>
          ${evidence.map((line) => html`<li>${line}</li>`)}
        </ul>
      </details>
    </li>
  `;
}
