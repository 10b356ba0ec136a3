// A small plot of up to two minutes. It has the same markup as the plots of a profile's report.

import { age } from "./format.js";
import { html } from "./html.js";
import { HISTORY_SECONDS } from "./overview.js";

const HEIGHT = 100;
/** The plot widens through these as its history grows. */
const WINDOWS_SECONDS = [30, 60, HISTORY_SECONDS];
/** A line is broken where the page got no figures for longer than this. */
const MAX_GAP_SECONDS = 5;
/** Half of each of these is round too, and the axis has a label at its middle. */
const ROUND_NUMBERS = [1, 2, 4, 6, 8, 10];

/** Returns a round number for the top of an axis. `step` is the factor between its units. */
export function roundTop(history, field, step) {
  const peak = Math.max(2, ...history.map((point) => point[field] ?? 0));
  const roundUp = (value) => {
    const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
    return ROUND_NUMBERS.map((number) => number * power).find((top) => top >= value) ?? value;
  };
  let unit = 1;
  while (roundUp(peak / unit) >= 1000) unit *= step;
  return roundUp(peak / unit) * unit;
}

/** Each of `lines` has the `field` of the history's points that it draws, and a `label`. */
export function Plot({ title, history, lines, top, format }) {
  const elapsed = history.at(-1).time - history[0].time;
  const seconds = WINDOWS_SECONDS.find((window) => window >= elapsed) ?? HISTORY_SECONDS;
  const path = ({ field }, index) =>
    html`<path class="colour-${index}" d=${steps(history, field, seconds, top)} />`;
  return html`
    <div class="plot">
      <div class="y-axis">${[top, top / 2, 0].map((at) => html`<span>${format(at)}</span>`)}</div>
      <svg
        viewBox="0 0 ${seconds} ${HEIGHT}"
        preserveAspectRatio="none"
        role="img"
        aria-label=${title}
      >
        ${lines.map(path)}
      </svg>
      <div class="x-axis"><span>${age(seconds)} ago</span><span>now</span></div>
    </div>
    <ul class="legend">
      ${lines.map(({ label }, index) => html`<li class="colour-${index}">${label}</li>`)}
    </ul>
  `;
}

/** A value that is not known leaves a gap. The `h0` draws a dot for a point that stands alone. */
function steps(history, field, seconds, top) {
  const start = history.at(-1).time - seconds;
  const step = (point, index) => {
    if (point[field] == null) return "";
    const before = history[index - 1];
    const isJoined = before?.[field] != null && point.time - before.time <= MAX_GAP_SECONDS;
    const [x, y] = [point.time - start, HEIGHT * (1 - point[field] / top)];
    return `${isJoined ? "L" : "M"}${x.toFixed(1)} ${y.toFixed(1)}h0`;
  };
  return history.map(step).join("");
}
