// A profile's report, of a process whose names would be markup.

const assert = require("node:assert/strict");
const { NARROW, assertAccessible, pageTest } = require("./browser.js");

const { SHOWN_NAME, SHOWN_KERNEL } = process.env;

pageTest("it has a title, plots with axes, its names as text, and is accessible", async (page) => {
  const title = await page.title();
  assert(title.startsWith(`Profile of ${SHOWN_NAME} on `), title);
  assert.match(title, /, \d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC/);
  const text = await page.locator("body").innerText();
  for (const words of ["Verdict:", SHOWN_KERNEL]) assert(text.includes(words), words);
  assert(text.indexOf("CUDA_ERROR_OUT_OF_MEMORY") < text.indexOf("Launches: "), "errors are first");
  assert.equal(await page.locator(".plot").first().locator("span:visible").count(), 6);

  await assertAccessible(page, "report");
  await page.setViewportSize(NARROW);
  await assertAccessible(page, "report-narrow");
});
