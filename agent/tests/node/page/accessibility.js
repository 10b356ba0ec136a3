// Runs axe-core on each state of the page.

const { NARROW, assertAccessible, processLink } = require("./browser.js");
const { hostTest } = require("./made-up-host.js");

/** Most workers are left out, since they all look alike and axe-core is slow. */
async function checkEachState(page, host, name) {
  host.overview.jobs.splice(7);
  await host.refresh();
  await page.getByRole("button", { name: "Open all" }).click();
  await assertAccessible(page, name);
  await processLink(page, 102).click();
  await assertAccessible(page, `${name}-detail`);
  await page.keyboard.press("Escape");
  await host.fallSilent();
  await page.locator("#trouble p").waitFor();
  await assertAccessible(page, `${name}-not-live`);
}

hostTest("on a wide screen", (page, host) => checkEachState(page, host, "wide"));

hostTest("on a narrow screen", async (page, host) => {
  await page.setViewportSize(NARROW);
  await checkEachState(page, host, "narrow");
});
