// The live page: it polls the agent and draws what that says. It judges nothing itself.

import { choices, choose, onChoice, pidInAddress } from "./choices.js";
import { Detail } from "./detail.js";
import { Devices } from "./devices.js";
import { Findings } from "./findings.js";
import { Footer, Header, pageTitle, Trouble } from "./frame.js";
import { html, render } from "./html.js";
import { Jobs } from "./jobs.js";
import { onKeyDown } from "./keys.js";
import { closeDetail, openDetail } from "./links.js";
import { withRates } from "./overview.js";
import { poll } from "./poll.js";
import { Recent } from "./recent.js";
import { keepingFocusAndSelection, shouldWaitForClick } from "./steady.js";

const OVERVIEW_INTERVAL_MS = 1000;
const RECENT_INTERVAL_MS = 15000;

/** The agent's latest documents. A trouble is the reason why no newer one has come. */
const latest = { overview: null, trouble: null, recent: null, recentTrouble: null };

function Page({ overview, trouble, recent, recentTrouble }) {
  return html`
    <${Header} overview=${overview} isLive=${!trouble} />
    <${Trouble} overview=${overview} reason=${trouble} />
    <main class=${trouble ? "stale" : ""}>
      ${
        overview &&
        html`
          <${Findings} overview=${overview} />
          <${Jobs} overview=${overview} />
          <${Devices} overview=${overview} />
          <${Recent} overview=${overview} recent=${recent} trouble=${recentTrouble} />
          ${choices.pid !== null && html`<${Detail} overview=${overview} pid=${choices.pid} />`}
        `
      }
    </main>
    <${Footer} />
  `;
}

function draw() {
  document.documentElement.dataset.theme = choices.theme;
  document.documentElement.classList.toggle("has-detail", choices.pid !== null);
  document.title = pageTitle(latest.overview, !latest.trouble);
  const page = html`<${Page} ...${latest} />`;
  keepingFocusAndSelection(() => render(page, document.getElementById("page")));
}

function refresh(news) {
  Object.assign(latest, news);
  if (!shouldWaitForClick()) draw();
}

onChoice(draw);
addEventListener("keydown", onKeyDown);
addEventListener("popstate", () => {
  const pid = pidInAddress();
  if (pid !== null) openDetail(pid);
  else if (choices.pid !== null) closeDetail();
  // This entry's address may have an earlier filter or order.
  else choose({});
});
draw();
poll("api/v1/overview", OVERVIEW_INTERVAL_MS, {
  onAnswer: (answer) => refresh({ overview: withRates(answer, latest.overview), trouble: null }),
  onTrouble: (trouble) => refresh({ trouble }),
});
poll("api/v1/recent", RECENT_INTERVAL_MS, {
  onAnswer: (recent) => refresh({ recent, recentTrouble: null }),
  onTrouble: (recentTrouble) => refresh({ recentTrouble }),
});
