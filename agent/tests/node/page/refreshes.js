// A refresh takes nothing from the reader, even when it moves their row and changes its figures.

const assert = require("node:assert/strict");
const browser = require("./browser.js");
const { hostTest } = require("./made-up-host.js");

const { assertFocused, eventually, expectText, jobButton, jobNames, jobRow } = browser;
const selectedText = (page) => page.evaluate(() => getSelection().toString());
const positionOf = async (page, name) => (await jobNames(page)).indexOf(name);
const launchRate = (page, name) => jobRow(page, name).locator('[data-title="Launches/s"]');

/** The table sorts by state, so this moves a worker's row past all the others, up and then down. */
async function moveUpAndDown(page, host, name, check) {
  for (const state of ["failing", "idle"]) {
    const before = await positionOf(page, name);
    host.job(name).state = state;
    await host.refresh();
    assert.notEqual(await positionOf(page, name), before);
    await check();
  }
}

async function keepsFocus(page, host) {
  await jobButton(page, "worker20").focus();
  await page.keyboard.press("Enter");
  await page.keyboard.press("Tab");
  const link = browser.processLink(page, 1020);
  await moveUpAndDown(page, host, "worker20", () => assertFocused(link));
  await page.keyboard.press("Enter");
  await expectText(page.locator("#detail-title"), /^worker20 1020$/);
  await host.refresh();
  await assertFocused(page.locator("#detail"));
  await page.keyboard.press("Escape");
  assert.equal(await page.locator("#detail").count(), 0);
  await assertFocused(link);
}

hostTest("the focus stays on a row that moves", keepsFocus);

hostTest("it also stays in a browser that cannot move an element in place", async (page, host) => {
  await page.evaluate(() => delete Element.prototype.moveBefore);
  await keepsFocus(page, host);
});

hostTest(
  "a job that opened by itself closes by itself, but not under the focus",
  async (page, host) => {
    const ranksShownWith = async (heldUpByPid) => {
      host.job("job 77").held_up_by_pid = heldUpByPid;
      await host.refresh();
      return page.locator("tr.process").count();
    };
    assert.equal(await ranksShownWith(null), 0);
    assert.equal(await ranksShownWith(102), 4);
    await browser.processLink(page, 101).focus();
    assert.equal(await ranksShownWith(null), 4);
    await assertFocused(browser.processLink(page, 101));
  },
);

hostTest("the focus goes to the nearest job or section when its own ends", async (page, host) => {
  const end = async (pid) => {
    host.endProcess(pid);
    await host.refresh();
  };
  await browser.processLink(page, 101).focus();
  await end(101);
  await assertFocused(jobButton(page, "job 77"));
  await page.keyboard.press("ArrowDown");
  await assertFocused(browser.processLink(page, 102));

  await browser.processLink(page, 103).press("Enter");
  await end(103);
  await page.keyboard.press("Escape");
  await assertFocused(jobButton(page, "job 77"));

  await jobButton(page, "worker5").focus();
  await end(1005);
  await assertFocused(jobButton(page, "worker6"));

  await page.locator("#findings summary").last().focus();
  host.overview.findings.pop();
  await host.refresh();
  await assertFocused(page.locator("#findings"));
});

hostTest("a selection stays in a row that moves, and the figures go on", async (page, host) => {
  await jobRow(page, "worker20").getByText("tenant").dblclick();
  await page.mouse.move(0, 0);
  const rates = new Set();
  await moveUpAndDown(page, host, "worker20", async () => {
    assert.equal((await selectedText(page)).trim(), "tenant");
    rates.add(await launchRate(page, "worker20").innerText());
  });
  assert.equal(rates.size, 2);
});

hostTest("a selection stays in a text that changes around it", async (page, host) => {
  const [finding] = host.overview.findings;
  finding.evidence = ["for 9 s in cuCtxSynchronize, by now"];
  await page.getByText("for 9 s in").evaluate(({ firstChild: text }) => {
    getSelection().setBaseAndExtent(text, text.data.indexOf("cu"), text, text.data.indexOf(","));
  });
  finding.evidence = ["for 10 s in cuCtxSynchronize, by now"];
  await page.getByText("for 10 s in").waitFor();
  assert.equal(await selectedText(page), "cuCtxSynchronize");
});

hostTest("rows keep their order under a selection of several, and say so", async (page, host) => {
  const last = await jobRow(page, "worker3").getByText("tenant").elementHandle();
  await jobButton(page, "worker1").evaluate((first, last) => {
    getSelection().setBaseAndExtent(first.firstChild, 0, last.firstChild, 6);
  }, last);
  host.job("worker1").state = "idle";
  await page.getByText("The order is held").waitFor();
  assert.match(await selectedText(page), /^worker1\s+idle.*worker2.*worker3.*tenant$/s);

  await page.evaluate(() => getSelection().removeAllRanges());
  await host.refresh();
  assert((await positionOf(page, "worker1")) > (await positionOf(page, "worker24")));
});

hostTest("a click lands although a refresh comes between press and release", async (page, host) => {
  const button = jobButton(page, "worker2");
  await button.hover();
  await host.fallSilent();
  // The notice that the page is not live must not arrive between the aim and the press.
  await page.locator("#trouble p").waitFor();
  await button.hover();
  await page.mouse.down();
  // Each of these would move the row from under the pointer.
  host.job("worker2").state = "failing";
  host.overview.findings.pop();
  await host.answerOnce();
  await page.mouse.up();
  await host.resume();
  await eventually(async () => assert.equal(await button.getAttribute("aria-expanded"), "true"));
  await expectText(jobRow(page, "worker2"), /failing/);
});

hostTest("a button that is held down does not stop the figures", async (page, host) => {
  await jobButton(page, "worker2").hover();
  await page.mouse.down();
  await host.refresh();
});

hostTest("none of 40 clicks is lost while the rows want to change places", async (page, host) => {
  const button = jobButton(page, "worker2");
  for (let click = 1; click <= 40; click++) {
    host.job("worker2").state = click % 20 < 10 ? "failing" : "idle";
    await button.click({ delay: 60 });
    assert.equal(await button.getAttribute("aria-expanded"), `${click % 2 === 1}`, `${click}`);
    if (click % 10 === 0) await host.refresh();
  }
});

hostTest("the page is not live once an answer is two seconds late", async (page, host) => {
  await page.clock.install();
  await page.reload();
  await host.fallSilent();
  // The browser's own limit on the request does not follow this clock.
  await page.clock.runFor(2000);
  assert.match(await page.locator("#trouble").innerText(), /^Not live/);
  assert.equal(await page.locator("#verdict").innerText(), "host not known");
  assert.match(await page.title(), /^Not live/);
  await host.resume();
  await expectText(page.locator("#verdict"), /host failing/);
});
