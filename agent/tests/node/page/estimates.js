// The page of a real agent whose budget has made one process's counts estimates.

const assert = require("node:assert/strict");
const { expectText, pageTest } = require("./browser.js");

pageTest("only the sampled process's rate is marked", async (page) => {
  const row = (hasText) => page.locator("tr.process", { hasText });
  await page.locator("#jobs > .line").getByText("2 processes").waitFor();
  await page.getByRole("button", { name: "Open all" }).click();
  await expectText(row("sampled-job"), /~\d/);
  assert.doesNotMatch(await row("exact-job").innerText(), /~/);
});
