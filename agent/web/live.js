"use strict";
// Names come from tenants, so they enter the page only as text nodes.

const INTERVAL_MS = 1000;
const HISTORY = 120;
const MAX_ROWS = 500;
const STATES = ["stuck", "waiting", "running", "idle", "not_traced"];

const byId = (id) => document.getElementById(id);
const known = (value, show) => (value == null ? "–" : show(value));
const percent = (ratio) => `${Math.round(ratio * 100)}%`;
const count = (value) => scaled(value, 1000, ["", "k", "M", "G"]);
const bytes = (value) => scaled(value, 1024, [" B", " KiB", " MiB", " GiB", " TiB", " PiB"]);
const time = (seconds) => scaled(seconds * 1e6, 1000, [" µs", " ms", " s"]);

function scaled(value, step, units) {
  let index = 0;
  for (; value >= 999.5 && index + 1 < units.length; index++) value /= step;
  return (value < 100 ? Number(value.toPrecision(3)) : Math.round(value)) + units[index];
}

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

const memory = (process) => process.memory_used_bytes ?? process.allocated_bytes;
const COLUMNS = [
  { name: "PID", key: (one) => one.pid, cell: (one) => link(`#${one.pid}`, one.pid) },
  { name: "Name", key: (one) => one.comm, cell: (one) => link(`#${one.pid}`, one.comm) },
  { name: "Pod or job", key: (one) => one.workload ?? "–" },
  { name: "On", key: (one) => one.devices.join(", ") || "–" },
  { name: "Launches/s", figure: (one) => one.launchRate, show: count },
  { name: "Copied/s", figure: (one) => one.copyRate, show: bytes },
  { name: "Waiting", figure: (one) => one.waitRatio, show: percent },
  { name: "Memory", figure: memory, show: bytes },
  { name: "State", key: (one) => STATES.indexOf(one.state), cell: stateOf },
];

let overview = { devices: [], processes: [] };
let sorting = { column: COLUMNS.at(-1), sign: 1 };

function link(href, text) {
  return Object.assign(make("a", "", text), { href });
}

function stateOf(process) {
  return make("b", process.state, process.state.replace("_", " "));
}

function remember(history, value) {
  return [...(history ?? []).slice(1 - HISTORY), value];
}

// Adds rates and history, from the overview before it.
function take(now) {
  const seconds = now.timestamp_seconds - overview.timestamp_seconds;
  const rate = (before, after) => (before == null || after == null || after < before ? null : (after - before) / seconds);
  const earlier = new Map(overview.processes.map((one) => [`${one.pid} ${one.comm}`, one]));
  for (const process of now.processes) {
    const before = earlier.get(`${process.pid} ${process.comm}`) ?? { kernels: [] };
    const waiting = rate(before.wait_seconds, process.wait_seconds);
    process.launchRate = rate(before.launches, process.launches);
    process.copyRate = rate(before.copied_bytes, process.copied_bytes);
    process.waitRatio = waiting && Math.min(waiting, 1);
    process.history = remember(before.history, process.launchRate);
    for (const kernel of process.kernels) {
      kernel.rate = rate(before.kernels.find((one) => one.name === kernel.name)?.launches, kernel.launches);
    }
  }
  for (const device of now.devices) {
    const before = overview.devices.find((one) => one.name === device.name);
    const isKnown = device.memory_used_bytes != null && device.memory_total_bytes != null;
    device.busy = remember(before?.busy, device.utilization_ratio);
    device.full = remember(before?.full, isKnown ? device.memory_used_bytes / device.memory_total_bytes : null);
  }
  overview = now;
}

// The newest at the right. A value that is not known leaves a gap.
function chart(label, most, ...lines) {
  const part = (tag, attributes) => {
    const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const pair of Object.entries(attributes)) element.setAttribute(...pair);
    return element;
  };
  const width = Math.max(lines[0].length - 1, 20);
  const svg = part("svg", { viewBox: `0 0 ${width} 100`, preserveAspectRatio: "none", role: "img", "aria-label": label });
  lines.forEach((line, number) => {
    const steps = line.map((value, index) => {
      const move = line[index - 1] == null ? "M" : "L";
      return value == null ? "" : `${move}${width - line.length + 1 + index} ${98 - (96 * value) / most}h0`;
    });
    svg.append(part("path", { class: `line c${number}`, d: steps.join("") }));
  });
  return svg;
}

function deviceCard(device) {
  const used = `${known(device.memory_used_bytes, bytes)} of ${known(device.memory_total_bytes, bytes)}`;
  return make(
    "figure",
    "",
    make("figcaption", "", make("b", device.up ? "" : "failing", device.name + (device.up ? "" : " is down")), make("span", "", device.model ?? "")),
    chart("Utilization and memory", 1, device.busy, device.full),
    make("figcaption", "", make("b", "c0", `${known(device.utilization_ratio, percent)} busy`), make("b", "c1", used)),
    make(
      "figcaption",
      "",
      make("span", "", known(device.temperature_celsius, (value) => `${Math.round(value)} °C`)),
      make("span", "", known(device.power_watts, (value) => `${Math.round(value)} W`)),
    ),
  );
}

function processRows() {
  const filter = byId("filter").value.toLowerCase();
  const texts = (one) => [one.pid, one.comm, one.workload ?? "", one.state.replace("_", " "), ...one.devices, ...Object.values(one.labels)];
  const rows = overview.processes.filter((one) => texts(one).some((text) => `${text}`.toLowerCase().includes(filter)));
  const key = sorting.column.key ?? ((one) => -(sorting.column.figure(one) ?? -1));
  rows.sort((a, b) => sorting.sign * ((key(a) > key(b)) - (key(a) < key(b))));
  const cell = (one, { figure, show, key, cell = key }) => (figure ? make("td", "number", known(figure(one), show)) : make("td", "", cell(one)));
  const note = (text) => make("tr", "", Object.assign(make("td", "faint", text), { colSpan: COLUMNS.length }));
  const shown = rows.slice(0, MAX_ROWS).map((one) => make("tr", "", ...COLUMNS.map((column) => cell(one, column))));
  if (rows.length > MAX_ROWS) shown.push(note(`and ${rows.length - MAX_ROWS} more`));
  if (rows.length === 0) shown.push(note(filter ? "No process matches the filter." : "No process is known to use a device."));
  return shown;
}

// Its first column is a name, and the rest are numbers.
function table(head, rows) {
  const row = (tag, cells) => make("tr", "", ...cells.map((text, index) => make(tag, index ? "number" : "", text)));
  return make("table", "", row("th", head), ...rows.map((cells) => row("td", cells)));
}

function detail(pid) {
  const process = overview.processes.find((one) => one.pid === pid);
  const close = Object.assign(link("#", "Close"), { className: "last" });
  if (!process) return [make("div", "title", make("h2", "", `Process ${pid} has gone`), close)];
  const facts = [
    ...Object.entries(process.labels).map((pair) => pair.join("=")),
    ...(process.blocked_in ? [`in ${process.blocked_in} for ${time(process.blocked_seconds)}`] : []),
    `last submission ${known(process.idle_seconds, time)} ago`,
    `allocations ${known(process.allocated_bytes, bytes)}`,
  ];
  const most = Math.max(...process.history);
  return [
    make("div", "title", make("h2", "", `${pid} ${process.comm}`), stateOf(process), ...facts.map((fact) => make("span", "faint", fact)), close),
    make("span", "faint", `Launches a second, up to ${count(most)}`),
    chart("Launches a second", most || 1, process.history),
    table(["Kernel", "Launches", "A second"], process.kernels.map((one) => [one.name, one.launches.toLocaleString(), known(one.rate, count)])),
    process.errors.length
      ? table(["Error", "Count"], process.errors.map((one) => [`${one.error} in ${one.api}`, one.count.toLocaleString()]))
      : make("p", "faint", "No errors seen."),
  ];
}

function draw() {
  const pid = Number(location.hash.slice(1));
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
  byId("reasons").replaceChildren(...reasons.map((reason) => make("p", "warning", reason)));
  document.body.classList.toggle("stale", verdict === "unknown");
}

async function refresh() {
  try {
    const url = location.origin + location.pathname.replace(/[^/]*$/, "api/v1/overview");
    const response = await fetch(url, { signal: AbortSignal.timeout(10 * INTERVAL_MS) });
    if (!response.ok) throw new Error(await response.text());
    take(await response.json());
    const { hostname, host } = overview;
    document.title = `${hostname} · warpwatch`;
    byId("hostname").textContent = hostname;
    byId("load").textContent =
      `CPU ${known(host.cpu_ratio, percent)}, memory ${known(host.memory_used_bytes, bytes)} of ${known(host.memory_total_bytes, bytes)}`;
    showVerdict(overview.verdict, overview.reasons);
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
  column.button = make("button", "", column.name);
  column.button.onclick = () => {
    sorting = { column, sign: sorting.column === column ? -sorting.sign : 1 };
    draw();
  };
  byId("columns").append(make("th", column.figure ? "number" : "", column.button));
}
byId("theme").onclick = () => {
  const style = document.documentElement.style;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
};
byId("filter").oninput = draw;
onhashchange = draw;
refresh();
