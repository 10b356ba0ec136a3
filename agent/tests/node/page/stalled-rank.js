// The page of a real agent that asks for a password. Rank 2 of a job of four stalls.

const { assertAccessible, expectText, pageTest } = require("./browser.js");

pageTest("the stalled rank stands out, and the hang is a recent incident", async (page) => {
  await expectText(page.locator("tr.holds-up"), /^rank 2 pid \d+ .* waited for/);
  await expectText(page.locator("tr.job"), /^job 77 4 ranks stuck \d+ (s|min) .*waits for rank 2/);
  await expectText(
    page.locator("#findings .card").first(),
    /^critical .*wait for job 77 GPU 2 for \d/,
  );
  await expectText(page.locator("#recent .card").first(), /^hang /);
  await assertAccessible(page, "stalled-rank");
  await page.locator("tr.holds-up .name a").click();
  await expectText(page.locator("#detail-title"), /^rank 2 /);
});
