// Uses a page in headless Chromium. Usage: node browse.js live|estimates|report URL FOLDER [NAME KERNEL]
// It leaves light.png and dark.png in the folder.
const assert = require("assert");
const { execFileSync } = require("child_process");
const { chromium } = require("playwright-core");

const [kind, url, folder, name, kernel] = process.argv.slice(2);

async function useLivePage(page) {
  const rows = page.locator("#processes tr");
  const own = rows.filter({ hasText: name });
  await rows.filter({ hasText: "sim-training" }).filter({ hasText: /\dk/ }).filter({ hasText: "running" }).waitFor();
  await page.waitForFunction(() => /L.*L/.test(document.querySelector("#devices path").getAttribute("d")));

  await page.getByRole("button", { name: "Launches/s" }).click();
  assert.match(await rows.first().innerText(), /sim-training/);
  await page.getByRole("button", { name: "Launches/s" }).click();
  assert.match(await rows.last().innerText(), /sim-training/);
  await page.getByLabel("Filter").fill(name);
  assert.equal(await rows.count(), 1);

  await own.getByRole("link", { name }).click();
  await page.locator("#detail").getByText(kernel).waitFor();
  await page.locator("#detail").getByText("CUDA_ERROR_OUT_OF_MEMORY in cuMemAlloc").waitFor();
  const finding = page.locator("#findings section").filter({ hasText: `(${name}) has run out of memory` });
  await finding.filter({ hasText: /job fault, for \d+ s/ }).filter({ hasText: "asked for 64 B" }).waitFor();
}

async function findEstimates(page) {
  const rows = page.locator("#processes tr");
  await rows.filter({ hasText: "sampled-job" }).filter({ hasText: /~\d/ }).waitFor();
  assert.doesNotMatch(await rows.filter({ hasText: "exact-job" }).innerText(), /~/);
}

async function readReport(page) {
  await page.getByText("Verdict:").waitFor();
  assert((await page.locator("svg path").count()) > 0);
  for (const text of [name, kernel]) assert((await page.locator("body").innerText()).includes(text), text);
}

async function main() {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
  const page = await browser.newPage({ viewport: { width: 1280, height: 720 } });
  const complaints = [];
  page.setDefaultTimeout(60000);
  page.on("pageerror", (error) => complaints.push(error.message));
  page.on("console", (message) => complaints.push(message.text()));
  page.on("request", (request) => request.url().startsWith(url) || complaints.push(request.url()));
  await page.goto(url);
  await { live: useLivePage, estimates: findEstimates, report: readReport }[kind](page);
  assert.equal(await page.locator("img, marquee").count(), 0, "a name became markup");

  const backgrounds = new Set();
  for (const colorScheme of ["light", "dark"]) {
    await page.emulateMedia({ colorScheme });
    backgrounds.add(await page.evaluate(() => getComputedStyle(document.body).backgroundColor));
    await page.screenshot({ path: `${folder}/${colorScheme}.png`, fullPage: true });
  }
  assert.equal(backgrounds.size, 2);
  assert.deepEqual(complaints, []);
  await browser.close();
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
