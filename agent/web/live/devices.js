// A card for each GPU or NPU, with its worst finding, its load and its jobs.

import { bytesOf, orDash, percent } from "./format.js";
import { html } from "./html.js";
import { findingLink, idOf, jobLink } from "./links.js";
import { Plot } from "./plot.js";

const MAX_JOB_LINKS = 3;

export function Devices({ overview: { devices, jobs } }) {
  const card = (device) => {
    const own = jobs.filter((job) => job.devices.includes(device.name));
    return html`<${Device} key=${device.name} device=${device} jobs=${own} />`;
  };
  const note = devices.length ? "The plots begin when the page is opened." : "None is known.";
  return html`
    <section id="devices" aria-label="Devices" tabindex="-1">
      <div class="line">
        <h2>Devices</h2>
        <span class="faint">${note}</span>
      </div>
      <ul class="cards">
        ${devices.map(card)}
      </ul>
    </section>
  `;
}

function Device({ device, jobs }) {
  const { name, worst_finding: mark, history } = device;
  const tone = device.up ? mark?.severity : "critical";
  const lines = [
    { field: "busy", label: `${orDash(device.utilization_ratio, percent)} busy` },
    { field: "full", label: bytesOf(device.memory_used_bytes, device.memory_total_bytes) },
  ];
  const facts = [
    device.model,
    device.temperature_celsius != null && `${Math.round(device.temperature_celsius)} °C`,
    device.power_watts != null && `${Math.round(device.power_watts)} W`,
  ];
  const title = `Utilization and memory of ${name}`;
  const more = jobs.length - MAX_JOB_LINKS;
  return html`
    <li id=${idOf("device", name)} class=${tone ? `card marked ${tone}` : "card"} tabindex="-1">
      <div class="line">
        <h3 title=${device.uuid}>${name}</h3>
        ${!device.up && html`<b class="badge">down</b>`} ${mark && findingLink(mark)}
      </div>
      <div class="faint">${facts.filter(Boolean).join(", ")}</div>
      <${Plot} title=${title} history=${history} lines=${lines} top=${1} format=${percent} />
      <div class="line">
        ${jobs.slice(0, MAX_JOB_LINKS).map((job) => jobLink(job.key, job.name))}
        ${more > 0 && html`<span class="faint">and ${more} more</span>`}
      </div>
    </li>
  `;
}
