// For `cargo xtask bench`: prints how many milliseconds each of some refreshes takes, as JSON.
//
// The page gets the agent's own overview again and again, with every figure of every row changed.
// The time is the CPU time of the page's main thread from one request to the next. That covers
// parsing, the update, style, layout, painting and garbage collection.

const assert = require("node:assert/strict");
const { URL_OF_PAGE, withPage } = require("./browser.js");

const WARM_UP_REFRESHES = 5;
const TIMED_REFRESHES = 21;

function changeEveryFigure(overview, round) {
  overview.timestamp_seconds += 1;
  for (const [index, row] of [...overview.processes, ...overview.jobs].entries()) {
    const number = 1 + ((index * 7 + round * 13) % 97);
    row.state = "running";
    row.state_seconds = null;
    row.step_seconds = number / 100;
    row.data_wait_ratio = number / 100;
    row.memory_growth_bytes_per_second = number * 2 ** 20;
    row[row.pid ? "memory_used_bytes" : "memory_bytes"] = number * 2 ** 28;
    if (!row.pid) continue;
    row.launches += number * 100;
    row.copied_bytes += number * 2 ** 20;
    row.wait_seconds += number / 100;
  }
}

withPage(async (page) => {
  const overview = await (await page.request.get(`${URL_OF_PAGE}api/v1/overview`)).json();
  const devtools = await page.context().newCDPSession(page);
  await devtools.send("Performance.enable", { timeDomain: "threadTicks" });
  const cpuMs = async () => {
    const { metrics } = await devtools.send("Performance.getMetrics");
    return 1000 * metrics.find(({ name }) => name === "ThreadTime").value;
  };

  let round = 0;
  let onRequest = () => {};
  await page.route("**/api/v1/overview", async (route) => {
    changeEveryFigure(overview, round++);
    onRequest(await cpuMs());
    await route.fulfill({ json: overview });
  });
  await page.setViewportSize({ width: 1920, height: 1080 });
  await page.goto(URL_OF_PAGE);
  await page.getByRole("button", { name: "Open all" }).click();
  await page.locator("#jobs").evaluate((section) => section.scrollIntoView());
  await page.mouse.move(0, 0);

  const readings = [];
  while (readings.length <= WARM_UP_REFRESHES + TIMED_REFRESHES) {
    readings.push(await new Promise((resolve) => (onRequest = resolve)));
  }
  assert.equal(await page.locator("tr.process").count(), overview.processes.length);
  await page.unrouteAll({ behavior: "wait" });
  const times = readings.slice(1).map((reading, index) => reading - readings[index]);
  console.log(JSON.stringify(times.slice(WARM_UP_REFRESHES)));
});
