"use strict";
// The live page: it polls /api/v1/overview, and draws the devices and their processes.
// Names come from tenants, so they enter the page only as text nodes.

const INTERVAL_MS = 1000;
const HISTORY_POINTS = 120;
const MAX_ROWS = 500;
const MAX_FINDINGS = 20;
const MAX_LINKS = 8;
// The most worrying state sorts first.
const STATES = ["failing", "stuck", "waiting", "running", "idle", "not_traced", "excluded"];

const byId = (id) => document.getElementById(id);
const orDash = (value, show) => (value == null ? "–" : show(value));
const percent = (ratio) => `${Math.round(ratio * 100)}%`;
const count = (value) => scaled(value, 1000, ["", "k", "M", "G"]);
const bytes = (value) => scaled(value, 1024, [" B", " KiB", " MiB", " GiB", " TiB", " PiB"]);
const time = (seconds) => scaled(seconds * 1e6, 1000, [" µs", " ms", " s"]);

function age(seconds) {
  const [size, unit] = [[86400, "days"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.floor(Math.max(seconds, 0) / size)} ${unit}`;
}

function scaled(value, step, units) {
  let index = 0;
  for (; value >= 999.5 && index + 1 < units.length; index++) value /= step;
  return (value < 100 ? Number(value.toPrecision(3)) : Math.round(value)) + units[index];
}

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

const memory = (process) => process.memory_used_bytes ?? process.allocated_bytes;
// A numeric column has a `figure` and a `show` that formats it. Any other column has a `key` to
// sort by, which is also its text unless it has a `cell`.
const COLUMNS = [
  { name: "PID", key: (one) => one.pid, cell: (one) => link(`#${one.pid}`, one.pid) },
  { name: "Name", key: (one) => one.comm, cell: (one) => link(`#${one.pid}`, one.comm) },
  { name: "Pod or job", key: (one) => one.workload ?? "–" },
  { name: "On", key: (one) => one.devices.join(", ") || "–" },
  { name: "Launches/s", figure: (one) => one.launchRate, show: count, mayBeEstimated: true },
  { name: "Copied/s", figure: (one) => one.copyRate, show: bytes, mayBeEstimated: true },
  { name: "Waiting", figure: (one) => one.waitRatio, show: percent },
  { name: "Memory", figure: memory, show: bytes },
  { name: "State", key: (one) => STATES.indexOf(one.state), cell: stateOf },
];

let overview = { devices: [], processes: [], findings: [], unknowns: [] };
// A `sign` of -1 reverses the column's usual order.
let sorting = { column: COLUMNS.at(-1), sign: 1 };

function link(href, text) {
  return Object.assign(element("a", "", text), { href });
}

function stateOf(process) {
  return element("b", process.state, process.state.replace("_", " "));
}

function appendToHistory(history, value) {
  return [...(history ?? []).slice(1 - HISTORY_POINTS), value];
}

// Makes `latest` the current overview, after adding rates and history from the previous one.
function acceptOverview(latest) {
  const seconds = latest.timestamp_seconds - overview.timestamp_seconds;
  const rate = (before, after) => (before == null || after == null || after < before ? null : (after - before) / seconds);
  const earlier = new Map(overview.processes.map((one) => [`${one.pid} ${one.comm}`, one]));
  for (const process of latest.processes) {
    const before = earlier.get(`${process.pid} ${process.comm}`) ?? { kernels: [] };
    const waiting = rate(before.wait_seconds, process.wait_seconds);
    process.launchRate = rate(before.launches, process.launches);
    process.copyRate = rate(before.copied_bytes, process.copied_bytes);
    process.hasEstimates = process.sampled_seconds > (before.sampled_seconds ?? 0);
    process.waitRatio = waiting && Math.min(waiting, 1);
    process.history = appendToHistory(before.history, process.launchRate);
    for (const kernel of process.kernels) {
      kernel.rate = rate(before.kernels.find((one) => one.name === kernel.name)?.launches, kernel.launches);
    }
  }
  for (const device of latest.devices) {
    const before = overview.devices.find((one) => one.name === device.name);
    const isKnown = device.memory_used_bytes != null && device.memory_total_bytes != null;
    device.busy = appendToHistory(before?.busy, device.utilization_ratio);
    device.full = appendToHistory(before?.full, isKnown ? device.memory_used_bytes / device.memory_total_bytes : null);
  }
  overview = latest;
}

// Draws each list of values as a line, with the newest value at the right and `max` at the top.
// A value that is not known leaves a gap.
function chart(label, max, ...lines) {
  const svgElement = (tag, attributes) => {
    const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const pair of Object.entries(attributes)) node.setAttribute(...pair);
    return node;
  };
  const width = Math.max(lines[0].length - 1, 20);
  const svg = svgElement("svg", { viewBox: `0 0 ${width} 100`, preserveAspectRatio: "none", role: "img", "aria-label": label });
  lines.forEach((line, number) => {
    const steps = line.map((value, index) => {
      const move = line[index - 1] == null ? "M" : "L";
      return value == null ? "" : `${move}${width - line.length + 1 + index} ${98 - (96 * value) / max}h0`;
    });
    svg.append(svgElement("path", { class: `line c${number}`, d: steps.join("") }));
  });
  return svg;
}

function findingCard(finding) {
  const since = age(overview.timestamp_seconds - finding.since_timestamp_seconds);
  const pids = finding.pids.filter((pid) => overview.processes.some((one) => one.pid === pid));
  const about = element("span", "faint", `${finding.origin} fault, for ${since}`);
  return element(
    "section",
    "finding",
    element("div", "title", element("b", finding.severity, finding.severity), element("b", "", finding.summary), about, ...pids.slice(0, MAX_LINKS).map((pid) => link(`#${pid}`, pid))),
    element("ul", "", ...finding.evidence.map((line) => element("li", "", line))),
    element("p", "", finding.advice),
  );
}

function findingCards() {
  const cards = overview.findings.slice(0, MAX_FINDINGS).map(findingCard);
  const more = overview.findings.length - cards.length;
  if (more > 0) cards.push(element("p", "faint", `and ${more} more findings, which warpwatch status lists`));
  return [...cards, ...overview.unknowns.map((what) => element("p", "faint", `Not known: ${what}.`))];
}

function deviceCard(device) {
  const used = `${orDash(device.memory_used_bytes, bytes)} of ${orDash(device.memory_total_bytes, bytes)}`;
  return element(
    "figure",
    "",
    element("figcaption", "", element("b", device.up ? "" : "failing", device.name + (device.up ? "" : " is down")), element("span", "", device.model ?? "")),
    chart("Utilization and memory", 1, device.busy, device.full),
    element("figcaption", "", element("b", "c0", `${orDash(device.utilization_ratio, percent)} busy`), element("b", "c1", used)),
    element(
      "figcaption",
      "",
      element("span", "", orDash(device.temperature_celsius, (value) => `${Math.round(value)} °C`)),
      element("span", "", orDash(device.power_watts, (value) => `${Math.round(value)} W`)),
    ),
  );
}

function processRows() {
  const filter = byId("filter").value.toLowerCase();
  const texts = (one) => [one.pid, one.comm, one.workload ?? "", one.state.replace("_", " "), ...one.devices, ...Object.values(one.labels)];
  const rows = overview.processes.filter((one) => texts(one).some((text) => `${text}`.toLowerCase().includes(filter)));
  const key = sorting.column.key ?? ((one) => -(sorting.column.figure(one) ?? -1));
  rows.sort((a, b) => sorting.sign * ((key(a) > key(b)) - (key(a) < key(b))));
  const cell = (one, { figure, show, mayBeEstimated, key, cell = key }) => {
    const mark = mayBeEstimated && one.hasEstimates ? "~" : "";
    return figure ? element("td", "number", orDash(figure(one), (value) => mark + show(value))) : element("td", "", cell(one));
  };
  const note = (text) => element("tr", "", Object.assign(element("td", "faint", text), { colSpan: COLUMNS.length }));
  const shown = rows.slice(0, MAX_ROWS).map((one) => element("tr", "", ...COLUMNS.map((column) => cell(one, column))));
  if (rows.length > MAX_ROWS) shown.push(note(`and ${rows.length - MAX_ROWS} more`));
  if (rows.length === 0) shown.push(note(filter ? "No process matches the filter." : "No process is known to use a device."));
  return shown;
}

// The table's first column has names, and the others have numbers.
function table(head, rows) {
  const row = (tag, cells) => element("tr", "", ...cells.map((text, index) => element(tag, index ? "number" : "", text)));
  return element("table", "", row("th", head), ...rows.map((cells) => row("td", cells)));
}

function detail(pid) {
  const process = overview.processes.find((one) => one.pid === pid);
  const close = Object.assign(link("#", "Close"), { className: "last" });
  if (!process) return [element("div", "title", element("h2", "", `Process ${pid} has gone`), close)];
  const facts = [
    ...Object.entries(process.labels).map((pair) => pair.join("=")),
    ...(process.blocked_in ? [`in ${process.blocked_in} for ${time(process.blocked_seconds)}`] : []),
    ...(process.state_caveat ? [process.state_caveat] : []),
    `last submission ${orDash(process.idle_seconds, time)} ago`,
    `allocations ${orDash(process.allocated_bytes, bytes)}`,
  ];
  const max = Math.max(...process.history);
  return [
    element("div", "title", element("h2", "", `${pid} ${process.comm}`), stateOf(process), ...facts.map((fact) => element("span", "faint", fact)), close),
    element("span", "faint", `Launches a second, up to ${count(max)}`),
    chart("Launches a second", max || 1, process.history),
    table(["Kernel", "Launches", "A second"], process.kernels.map((one) => [one.name, one.launches.toLocaleString(), orDash(one.rate, count)])),
    process.errors.length
      ? table(["Error", "Count"], process.errors.map((one) => [`${one.error} in ${one.api}`, one.count.toLocaleString()]))
      : element("p", "faint", process.state === "excluded" ? "Its calls are not seen." : "No errors seen."),
  ];
}

function draw() {
  const pid = Number(location.hash.slice(1));
  byId("findings").replaceChildren(...findingCards());
  byId("devices").replaceChildren(...overview.devices.map(deviceCard));
  byId("processes").replaceChildren(...processRows());
  byId("detail").hidden = !pid;
  byId("detail").replaceChildren(...(pid ? detail(pid) : []));
  for (const column of COLUMNS) {
    const isDown = Boolean(column.figure) === sorting.sign > 0;
    column.button.textContent = column.name + (column !== sorting.column ? "" : isDown ? " ↓" : " ↑");
  }
}

function showVerdict(verdict, reasons) {
  Object.assign(byId("verdict"), { textContent: verdict, className: verdict });
  byId("reasons").replaceChildren(...reasons.map((reason) => element("p", "warning", reason)));
  document.body.classList.toggle("stale", verdict === "unknown");
}

async function refresh() {
  try {
    const url = location.origin + location.pathname.replace(/[^/]*$/, "api/v1/overview");
    const response = await fetch(url, { signal: AbortSignal.timeout(10 * INTERVAL_MS) });
    if (!response.ok) throw new Error(await response.text());
    acceptOverview(await response.json());
    const { hostname, host } = overview;
    document.title = `${hostname} · warpwatch`;
    byId("hostname").textContent = hostname;
    byId("load").textContent =
      `CPU ${orDash(host.cpu_ratio, percent)}, memory ${orDash(host.memory_used_bytes, bytes)} of ${orDash(host.memory_total_bytes, bytes)}`;
    showVerdict(overview.verdict, []);
    // Redrawing would take away a selection that is being copied.
    if (getSelection().type !== "Range") draw();
  } catch (error) {
    showVerdict("unknown", [`This is not current, because the agent does not answer: ${error.message}`]);
  }
  setTimeout(refreshIfVisible, INTERVAL_MS);
}

function refreshIfVisible() {
  if (document.hidden) setTimeout(refreshIfVisible, INTERVAL_MS);
  else refresh();
}

for (const column of COLUMNS) {
  column.button = element("button", "", column.name);
  column.button.onclick = () => {
    sorting = { column, sign: sorting.column === column ? -sorting.sign : 1 };
    draw();
  };
  byId("columns").append(element("th", column.figure ? "number" : "", column.button));
}
byId("theme").onclick = () => {
  const style = document.documentElement.style;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
};
byId("filter").oninput = draw;
onhashchange = draw;
refresh();
