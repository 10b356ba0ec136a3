// Opens the page at PAGE_URL in headless Chromium, and has the checks that the scripts share.

const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const { test } = require("node:test");
const axe = require("axe-core");
const { chromium } = require("playwright-core");

const URL_OF_PAGE = process.env.PAGE_URL;
const WIDE = { width: 1280, height: 720 };
const NARROW = { width: 390, height: 844 };
/** The machine may be busy, so nothing is expected sooner than this. */
const PATIENCE_MS = 90000;

/** Runs `use` with an empty page, and fails if that logs an error or asks any other server. */
async function withPage(use) {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"]).toString().trim();
  const args = ["--disable-gpu", "--disable-quic"];
  const browser = await chromium.launch({ executablePath, args });
  try {
    const page = await browser.newPage({ viewport: WIDE });
    const complaints = [];
    page.setDefaultTimeout(PATIENCE_MS);
    page.on("pageerror", (error) => complaints.push(error.stack));
    page.on("console", (message) => {
      // The page reports a failed request for a document itself.
      if (!message.location().url.includes("/api/v1/")) complaints.push(message.text());
    });
    page.on("request", (request) => {
      const isOwn = new URL(request.url()).origin === new URL(URL_OF_PAGE).origin;
      if (!isOwn) complaints.push(request.url());
    });
    try {
      await use(page);
    } catch (error) {
      console.log(complaints, await page.locator("body").innerText());
      throw error;
    }
    assert.equal(await page.locator("img, marquee").count(), 0, "a name became markup");
    assert.deepEqual(complaints, []);
  } finally {
    await browser.close();
  }
}

/** Defines a test that starts on the page as its server gives it. */
function pageTest(name, steps) {
  test(name, () =>
    withPage(async (page) => {
      await page.goto(URL_OF_PAGE);
      await steps(page);
    }),
  );
}

/** Repeats `check` until it does not throw. */
async function eventually(check) {
  const deadline = Date.now() + PATIENCE_MS;
  for (;;) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await new Promise((resolve) => setTimeout(resolve, 50));
    }
  }
}

/** Waits until an element's text, with its white space collapsed, matches a pattern. */
function expectText(locator, pattern) {
  const text = async () => (await locator.innerText()).replace(/\s+/g, " ").trim();
  return eventually(async () => assert.match(await text(), pattern));
}

async function assertFocused(locator) {
  assert(await locator.evaluate((node) => node === document.activeElement), `${locator}`);
}

/** Fails unless the middle of the element is in the window, with nothing over it. */
async function assertInView(locator) {
  const isOnTop = await locator.evaluate((node) => {
    const { x, y, width, height } = node.getClientRects()[0];
    return node.contains(document.elementFromPoint(x + width / 2, y + height / 2));
  });
  assert(isOnTop, `${locator} is not in view`);
}

/** Runs axe-core in both themes. `name` names the screenshots, if those are wanted. */
async function assertAccessible(page, name) {
  await page.evaluate(axe.source);
  const backgrounds = new Set();
  for (const colorScheme of ["light", "dark"]) {
    await page.emulateMedia({ colorScheme });
    backgrounds.add(await page.evaluate(() => getComputedStyle(document.body).backgroundColor));
    const folder = process.env.PAGE_SCREENSHOTS;
    const fullPage = (await page.locator("#detail").count()) === 0;
    if (folder) await page.screenshot({ path: `${folder}/${name}-${colorScheme}.png`, fullPage });
    // To preload, axe-core would fetch the style sheets again.
    const { violations } = await page.evaluate(() => axe.run({ preload: false }));
    const describe = ({ id, nodes }) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`;
    assert.deepEqual(violations.map(describe), [], `${name}, ${colorScheme}`);
  }
  assert.equal(backgrounds.size, 2);
  const overflow = await page.evaluate(() => document.documentElement.scrollWidth - innerWidth);
  assert(overflow <= 0, `${name} is ${overflow} px wider than its window`);
}

const jobButton = (page, name) => page.locator("#jobs").getByRole("button", { name, exact: true });
const jobRow = (page, name) =>
  page.locator("tr.job", { has: page.getByRole("button", { name, exact: true }) });
const processLink = (page, pid) => page.locator(`tr.process .name a[href="#${pid}"]`);
const processRow = (page, pid) =>
  page.locator("tr.process", { has: page.locator(`.name a[href="#${pid}"]`) });
const jobNames = (page) => page.locator("tr.job [aria-expanded]").allTextContents();

module.exports = {
  NARROW,
  URL_OF_PAGE,
  assertAccessible,
  assertFocused,
  assertInView,
  eventually,
  expectText,
  jobButton,
  jobNames,
  jobRow,
  pageTest,
  processLink,
  processRow,
  withPage,
};
