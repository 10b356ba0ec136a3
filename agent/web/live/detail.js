// The detail of one process. It lies over the bottom of the window, so it is always in view.

import { age, bytes, count, deviceList, growth, orDash, percent, time } from "./format.js";
import { html } from "./html.js";
import { closeDetail, findingLink } from "./links.js";
import { Plot, roundTop } from "./plot.js";
import { processName, processStatus } from "./status.js";

const WHOLE_NUMBER = new Intl.NumberFormat();

export function Detail({ overview, pid }) {
  const process = overview.processByPid.get(pid);
  const job = overview.jobByKey.get(process?.job);
  return html`
    <section id="detail" aria-labelledby="detail-title" tabindex="0">
      <div class="line">
        <h2 id="detail-title">${process ? processName(process) : `Process ${pid}`}</h2>
        ${process && processStatus(process, job).slice(0, 2)}
        <button class="last" onClick=${closeDetail}>Close</button>
      </div>
      ${
        process
          ? html`<${Contents} process=${process} job=${job} findings=${overview.findings} />`
          : html`<p>${whyMissing(overview)}</p>`
      }
    </section>
  `;
}

function whyMissing({ processes_caveat }) {
  return processes_caveat
    ? `What this process does is not known. ${processes_caveat}`
    : "This process has ended, or uses no device.";
}

function Contents({ process, job, findings }) {
  const finding = (one) => html`<p key=${one.key}>${findingLink(one, one.summary)}</p>`;
  return html`
    ${findings.filter((one) => one.live_pids.includes(process.pid)).map(finding)}
    ${process.state_caveat && html`<p class="caveat">${process.state_caveat}</p>`}
    <div class="halves">
      <div><${Errors} process=${process} /><${Facts} process=${process} job=${job} /></div>
      <div><${Plots} history=${process.history} /><${Kernels} process=${process} /></div>
    </div>
  `;
}

function Errors({ process: { errors, error_count, errors_caveat } }) {
  const rows = errors.map(({ error, api, count }) => [
    `${error} in ${api}`,
    WHOLE_NUMBER.format(count),
  ]);
  const none = error_count === 0 ? "No failed call has been seen." : "Not known.";
  return html`
    <h3>Errors</h3>
    ${rows.length ? table(["Error", "Count"], rows) : html`<p>${none}</p>`}
    ${errors_caveat && html`<p class="caveat">${errors_caveat}</p>`}
  `;
}

function Kernels({ process }) {
  const { kernels, kernels_caveat, launches, kernelRate } = process;
  const mark = process.hasEstimates ? "~" : "";
  const rows = kernels.map((kernel) => [
    kernel.name,
    WHOLE_NUMBER.format(kernel.launches),
    orDash(kernelRate(kernel), (rate) => mark + count(rate)),
  ]);
  const none = launches === 0 ? "No launch has been seen." : "Not known.";
  return html`
    <h3>Kernels</h3>
    ${kernels_caveat && html`<p class="caveat">${kernels_caveat}</p>`}
    ${rows.length > 0 && table(["Kernel", "Launches", "A second"], rows)}
    ${rows.length === 0 && !kernels_caveat && html`<p>${none}</p>`}
  `;
}

/** A fact that is not known, or does not apply, is left out. */
function Facts({ process, job }) {
  const known = (value, show) => (value == null ? null : show(value));
  const lasted = (seconds) => (seconds < 1 ? time(seconds) : age(seconds));
  const facts = [
    ["Job", job?.name],
    ["User", process.user],
    ["On", deviceList(process.devices)],
    ["In a call", known(process.blocked_in, (api) => `${api}, ${lasted(process.blocked_seconds)}`)],
    ["Last submission", known(process.idle_seconds, (seconds) => `${lasted(seconds)} ago`)],
    ["Step, on the host", known(process.step_seconds, time)],
    ["Data wait", known(process.data_wait_ratio, percent)],
    ["Memory", known(process.memory_used_bytes, bytes)],
    ["Allocations", known(process.allocated_bytes, bytes)],
    ["Memory trend", known(process.memory_growth_bytes_per_second || null, growth)],
    ["Graph launches", known(process.graph_launches || null, WHOLE_NUMBER.format)],
    ...Object.entries(process.labels),
  ];
  const fact = ([name, text]) =>
    html`<div key=${name}>
      <dt>${name}</dt>
      <dd>${text}</dd>
    </div>`;
  return html`
    <h3>Facts</h3>
    <dl>${facts.filter(([, text]) => text).map(fact)}</dl>
  `;
}

function Plots({ history }) {
  const plot = (title, field, format, step) => {
    if (history.every((point) => point[field] == null)) return null;
    const lines = [{ field, label: `${title}: ${orDash(history.at(-1)[field], format)}` }];
    const properties = { title, history, lines, format, top: roundTop(history, field, step) };
    return html`<div><${Plot} ...${properties} /></div>`;
  };
  return html`
    <div class="plots">
      ${plot("Launches a second", "launchRate", count, 1000)}
      ${plot("Memory", "memory", bytes, 1024)}
    </div>
  `;
}

/** Each row has a name, which no other row has, and then its figures. */
function table(headings, rows) {
  const align = (index) => (index === 0 ? "" : "number");
  const cells = (row) => row.map((text, index) => html`<td class=${align(index)}>${text}</td>`);
  return html`
    <table>
      <thead>
        <tr>
          ${headings.map((text, index) => html`<th class=${align(index)}>${text}</th>`)}
        </tr>
      </thead>
      <tbody>
        ${rows.map(
          (row) =>
            html`<tr key=${row[0]}>
              ${cells(row)}
            </tr>`,
        )}
      </tbody>
    </table>
  `;
}
