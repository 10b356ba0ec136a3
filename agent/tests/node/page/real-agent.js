// The page of a real agent, with a training job and a process whose names would be markup.

const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const { URL_OF_PAGE, eventually, expectText, pageTest, processLink } = require("./browser.js");

const { AGENT_PID, HOSTILE_PID, RUNTIME_DIR, SHOWN_KERNEL, SHOWN_NAME, WARPWATCH } = process.env;
const warpwatch = (command) => execFileSync(WARPWATCH, [command, "--runtime-dir", RUNTIME_DIR]);

pageTest("it shows rates, a finding and a detail, and withholds the history", async (page) => {
  await page.locator("#jobs > .line").getByText("2 processes").waitFor();
  await page.getByRole("button", { name: "Open all" }).click();
  await expectText(page.locator("tr.process", { hasText: "sim-training" }), /running .*\dk/);
  const line = page.locator("#devices path").first();
  await eventually(async () => assert.match(await line.getAttribute("d"), /L/));

  const finding = page.locator("#findings .card", { hasText: `(${SHOWN_NAME}) has run out of` });
  await expectText(finding, /for \d+ (s|min) the job's fault .*asked for 64 B/);
  await processLink(page, HOSTILE_PID).click();
  await page.locator("#detail").getByText(SHOWN_KERNEL).waitFor();
  await page.locator("#detail").getByText("CUDA_ERROR_OUT_OF_MEMORY in cuMemAlloc").waitFor();
  await expectText(page.locator("#recent"), /--web-config/);
});

pageTest("its policy allows no inline script and no other server", async (page) => {
  const policy = (await page.goto(URL_OF_PAGE)).headers()["content-security-policy"];
  assert.match(policy, /default-src 'none'; script-src 'self';.*require-trusted-types-for/);
  assert.doesNotMatch(policy, /unsafe|\*|http/);
});

pageTest("it says so while the agent is stopped, and then goes on", async (page) => {
  await page.locator("#taken-at").waitFor();
  process.kill(Number(AGENT_PID), "SIGSTOP");
  try {
    await expectText(page.locator("#trouble"), /^Not live/);
  } finally {
    process.kill(Number(AGENT_PID), "SIGCONT");
  }
  await expectText(page.locator("#trouble"), /^$/);
});

pageTest("in a pause it does not claim that a process has ended, or is well", async (page) => {
  await page.evaluate((pid) => (location.hash = pid), HOSTILE_PID);
  await page.locator("#detail").getByText(SHOWN_KERNEL).waitFor();
  warpwatch("pause");
  await expectText(page.locator("#detail"), /not known.*paused/i);
  assert.doesNotMatch(await page.locator("#detail").innerText(), /has ended|No failed call/);
  const pause = page.locator("#findings .card", { hasText: /paused/i });
  await expectText(pause, /the agent cannot see everything/);
});
