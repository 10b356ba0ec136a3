// The keys, the filter, the order and the theme.

const assert = require("node:assert/strict");
const browser = require("./browser.js");
const { hostTest } = require("./made-up-host.js");

const { assertFocused, assertInView, expectText, jobButton, jobNames, processLink } = browser;
const shownRanks = async (page) =>
  (await page.locator("tr.process .name a").allTextContents()).map((name) => Number(name.slice(5)));
const sortBy = (page, name) =>
  page.locator("#jobs thead").getByRole("button", { name, exact: true }).click();

hostTest("the keyboard alone goes from the filter to a rank's detail and back", async (page) => {
  const press = async (...keys) => {
    for (const key of keys) await page.keyboard.press(key);
  };
  await press("/");
  await page.keyboard.type("leak");
  await press("ArrowDown");
  await assertFocused(jobButton(page, "sim-leak"));
  await press("ArrowRight", "ArrowDown", "ArrowDown", "ArrowUp", "Enter");
  await expectText(page.locator("#detail-title"), /^sim-leak 200$/);
  await press("Escape");
  await assertFocused(processLink(page, 200));
  await press("ArrowLeft");
  await assertFocused(jobButton(page, "sim-leak"));
  assert.equal(await page.locator("tr.process").count(), 0);
  await press("/", "Escape");
  assert.equal((await jobNames(page)).length, 29);
});

hostTest("the last process's detail and its row are both in view", async (page) => {
  await page.getByRole("button", { name: "Open all" }).click();
  await page.locator("tr.process a").last().click();
  await assertInView(page.locator("#detail-title"));
  await assertInView(page.locator("tr.process a").last());
});

hostTest("a long table says what it leaves out, and the filter finds that", async (page, host) => {
  host.addJobs(700);
  await host.refresh();
  await page.getByRole("button", { name: "Open all" }).click();
  await page.getByText(/^\d+ more jobs have no room/).waitFor();
  await processLink(page, 10400).focus();
  await page.keyboard.press("ArrowDown");
  await assertFocused(page.locator("[aria-expanded]", { hasText: /^extra401$/ }));
  await browser.eventually(() => assertInView(page.locator(":focus")));
  await page.getByLabel("Filter").fill("extra699");
  assert.deepEqual(await jobNames(page), ["extra699"]);
});

hostTest("the filter ignores case and spaces, and needs all of its words", async (page) => {
  const expected = {
    "leak ": ["sim-leak"],
    "  GPU  4": ["sim-leak"],
    "stuck tenant": ["job 77"],
    "memory growing": ["sim-leak"],
    "leak stuck": [],
    "rank 1": ["job 77"],
  };
  for (const [filter, names] of Object.entries(expected)) {
    await page.getByLabel("Filter").fill(filter);
    assert.deepEqual(await jobNames(page), names, filter);
  }
  await expectText(page.locator("tr.process"), /^rank 1 /);
});

hostTest("names sort by their numbers, and what is not known comes last", async (page) => {
  assert.deepEqual((await jobNames(page)).slice(0, 2), ["job 77", "sim-leak"]);
  await sortBy(page, "Job");
  const workers = (await jobNames(page)).filter((name) => name.startsWith("worker"));
  assert.deepEqual(workers.slice(0, 3), ["worker1", "worker2", "worker3"]);
  await sortBy(page, "Memory");
  assert.deepEqual((await jobNames(page)).slice(0, 2), ["job 77", "sim-leak"]);
  await sortBy(page, "Memory");
  assert.deepEqual((await jobNames(page)).slice(-3), ["sim-leak", "job 77", "untraced"]);
});

hostTest("a reload keeps the filter, the order, the theme and what is open", async (page, host) => {
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.getByLabel("Filter").fill("worker2");
  await sortBy(page, "Job");
  await sortBy(page, "Job");
  await page.getByLabel("Theme").selectOption("dark");
  await jobButton(page, "worker21").click();
  await processLink(page, 1021).click();
  const names = await jobNames(page);
  assert.equal(names[0], "worker24");

  await page.reload();
  await host.refresh();
  assert.deepEqual(await jobNames(page), names);
  assert.notEqual(await background(), light);
  assert.equal(await processLink(page, 1021).count(), 1);
  await expectText(page.locator("#detail-title"), /^worker21 1021$/);
});

hostTest('"rank 1" and "gpu 1" do not find numbers 10 to 15', async (page, host) => {
  host.growHungJob();
  await host.refresh();
  for (const [filter, rank] of Object.entries({ "rank 1": 1, "gpu 1": 1, "rank 12": 12 })) {
    await page.getByLabel("Filter").fill(filter);
    assert.deepEqual(await shownRanks(page), [rank], filter);
  }
});

hostTest("ranks are sorted too, and keep their order under the pointer", async (page, host) => {
  const firstRanks = async () => (await shownRanks(page)).slice(0, 3);
  host.growHungJob();
  await host.refresh();
  assert.deepEqual(await firstRanks(), [14, 0, 1]);
  await sortBy(page, "Memory");
  assert.deepEqual(await firstRanks(), [15, 14, 13]);

  await processLink(page, 3900014).hover();
  host.process(3900003).memory_used_bytes *= 10;
  await page.getByText("The order is held").waitFor();
  assert.deepEqual(await firstRanks(), [15, 14, 13]);
  await page.mouse.move(0, 0);
  await browser.eventually(async () => assert.deepEqual(await firstRanks(), [3, 15, 14]));
});

hostTest("Back closes a detail, and details do not pile up in the history", async (page) => {
  const entries = () => page.evaluate(() => history.length);
  const before = await entries();
  await processLink(page, 100).click();
  await page.keyboard.press("Escape");
  await processLink(page, 102).click();
  assert.equal(await entries(), before + 1);
  await page.getByLabel("Filter").fill("77");
  await page.locator("#detail").focus();

  await page.goBack();
  await page.locator("#detail").waitFor({ state: "detached" });
  await assertFocused(processLink(page, 102));
  assert.equal(await page.evaluate(() => location.search + location.hash), "?filter=77");
  await page.goForward();
  await expectText(page.locator("#detail-title"), /^rank 2 · python 102$/);
});
