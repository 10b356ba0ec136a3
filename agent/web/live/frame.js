// What surrounds the sections: the header, the notice that the page is not live, and the footer.

import { choices, choose } from "./choices.js";
import { bytesOf, date, orDash, percent, plural } from "./format.js";
import { html } from "./html.js";
import { goTo } from "./links.js";

const VERDICT_TONES = { healthy: "well", degraded: "warning", failing: "critical" };
const SECTIONS = { findings: "Findings", jobs: "Jobs", devices: "Devices", recent: "Recent" };
const THEMES = { system: "System", light: "Light", dark: "Dark" };
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });

export function pageTitle(overview, isLive) {
  const findings = overview?.findings.length && plural(overview.findings.length, "finding");
  const parts = [isLive ? findings : "Not live", overview?.hostname, "warpwatch"];
  return parts.filter(Boolean).join(" · ");
}

export function Header({ overview, isLive }) {
  const verdict = overview && isLive ? overview.verdict : "not known";
  const sectionLink = ([id, name]) =>
    html`<button class="link" onClick=${() => goTo(id, "start")}>${name}</button>`;
  const themeOption = ([key, name]) => html`<option value=${key}>${name}</option>`;
  const onTheme = (event) => choose({ theme: event.target.value });
  return html`
    <header class="line">
      <h1>${overview?.hostname ?? "warpwatch"}</h1>
      <b id="verdict" class="badge ${VERDICT_TONES[verdict] ?? "neutral"}">host ${verdict}</b>
      ${overview && html`<${HostFacts} overview=${overview} />`}
      <nav class="line last">
        ${overview && Object.entries(SECTIONS).map(sectionLink)}
        <select aria-label="Theme" value=${choices.theme} onChange=${onTheme}>
          ${Object.entries(THEMES).map(themeOption)}
        </select>
      </nav>
    </header>
  `;
}

function HostFacts({ overview: { host, timestamp_seconds } }) {
  const memory = bytesOf(host.memory_used_bytes, host.memory_total_bytes);
  const takenAt = date(timestamp_seconds);
  return html`
    <span class="faint">
      ${`CPU ${orDash(host.cpu_ratio, percent)}, memory ${memory}, at `}
      <time id="taken-at" datetime=${takenAt.toISOString()}>${CLOCK.format(takenAt)}</time>
    </span>
  `;
}

/** The element is always there, since a screen reader announces only changes inside it. */
export function Trouble({ overview, reason }) {
  const since = overview && CLOCK.format(date(overview.timestamp_seconds));
  const outcome = since ? `The figures are those of ${since}.` : "There are no figures yet.";
  const notice = `Not live. The page keeps asking the agent, but ${reason}. ${outcome}`;
  return html`<div id="trouble" role="alert">${reason && html`<p>${notice}</p>`}</div>`;
}

export function Footer() {
  return html`
    <footer class="line faint">
      <span><kbd>/</kbd> filters</span>
      <span><kbd>↑</kbd> <kbd>↓</kbd> move between rows</span>
      <span><kbd>→</kbd> <kbd>←</kbd> open and close a job</span>
      <span><kbd>Enter</kbd> opens a process</span>
      <span><kbd>Esc</kbd> closes it</span>
      <span class="line last">
        warpwatch <a href="metrics">metrics</a> <a href="api/v1/overview">JSON</a>
      </span>
    </footer>
  `;
}
