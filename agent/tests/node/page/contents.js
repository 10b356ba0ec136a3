// What the page says about the made-up host, and in what order.

const assert = require("node:assert/strict");
const browser = require("./browser.js");
const { hostTest } = require("./made-up-host.js");

const { assertFocused, assertInView, expectText, jobButton, jobRow, processRow } = browser;
const colourOf = (locator) => locator.evaluate((node) => getComputedStyle(node).color);

hostTest("a finding has its job, its GPU and its age, and leads to each", async (page) => {
  const sections = await page.locator("main > section").evaluateAll((all) => all.map((s) => s.id));
  assert.deepEqual(sections, ["findings", "jobs", "devices", "recent"]);
  const leak = page.locator("#findings .card", { hasText: "keeps growing" });
  await expectText(leak, /^warning .* sim-leak GPU 4 GPU 5 for 1\d min the job's fault/);

  await leak.getByRole("button", { name: "GPU 4" }).click();
  await assertInView(page.locator("#devices").getByRole("heading", { name: "GPU 4" }));
  await leak.getByRole("button", { name: "sim-leak" }).click();
  await assertFocused(jobButton(page, "sim-leak"));
  await assertInView(processRow(page, 200));

  await jobRow(page, "sim-leak").getByRole("button", { name: "memory growing" }).click();
  await assertFocused(leak);
  await assertInView(leak.getByText("the evidence of memory_growing"));
});

hostTest('a row leads to a finding that is behind "Show all"', async (page, host) => {
  const { findings } = host.overview;
  findings.unshift(...[1, 2, 3, 4, 5].map((number) => ({ ...findings[0], key: `${number}` })));
  await page.getByRole("button", { name: "Show all 9 findings" }).waitFor();
  assert.equal(await page.locator("#findings .card").count(), 5);
  await jobRow(page, "sim-leak").getByRole("button", { name: "memory growing" }).click();
  await assertInView(page.getByText("the evidence of memory_growing"));
});

hostTest("a job is one row that opens into its ranks, and the culprit stands out", async (page) => {
  const hung = jobRow(page, "job 77");
  await expectText(hung, /4 ranks stuck 14 h waits for rank 2 tenant GPU 0–3 412 ms 7%/);
  await expectText(processRow(page, 102), /^rank 2 pid 102 idle 14 h waited for/);
  assert.equal(await page.getByText("waited for", { exact: true }).count(), 1);
  const background = (pid) => processRow(page, pid).evaluate((r) => getComputedStyle(r).background);
  assert.notEqual(await background(102), await background(101));

  await jobButton(page, "job 77").click();
  assert.equal(await page.locator("tr.process").count(), 0);
  await expectText(jobRow(page, "sim-leak"), /4 GiB ↑ 60 MiB\/min 0$/);
  await expectText(jobRow(page, "serving"), /2 GiB flat 312$/);
});

hostTest("nothing in a job with a finding is green, and a healthy job is", async (page) => {
  await jobButton(page, "sim-leak").click();
  const green = await colourOf(jobRow(page, "worker1").getByText("running"));
  const [red, greenPart, blue] = green.match(/\d+/g).map(Number);
  assert(greenPart > red && greenPart > blue, green);
  for (const row of [jobRow(page, "sim-leak"), processRow(page, 200), processRow(page, 201)]) {
    assert.notEqual(await colourOf(row.getByText("running")), green);
  }
});

hostTest("a GPU with a fatal Xid is marked, and its plot has fixed axes", async (page) => {
  const card = (name) => page.locator("#devices .card", { hasText: name });
  await expectText(card("GPU 7"), /^GPU 7 GPU fatal Xid/);
  assert.equal(await page.locator("#devices .marked").count(), 1);
  await expectText(card("GPU 0").locator(".plot"), /^100% 50% 0% \d+ (s|min) ago now$/);
  const path = await card("GPU 0").locator("path").first().getAttribute("d");
  assert.match(path, / 97\.0h0$/, "3% is drawn near the bottom");
});

hostTest("a detail puts errors first, and explains what is missing", async (page, host) => {
  const detail = page.locator("#detail");
  const open = (pid) => page.evaluate((hash) => (location.hash = hash), `${pid}`);
  await open(300);
  await expectText(detail, /CUDA_ERROR_OUT_OF_MEMORY in cuMemAlloc 312 .* gemm_0/);
  await assertInView(detail.getByText("CUDA_ERROR_OUT_OF_MEMORY"));
  await open(400);
  await expectText(detail, /No failed call has been seen\..* Kernels Its kernels run in graphs\.$/);
  await open(500);
  await expectText(detail, /Errors Not known\. The probes have not seen it\./);
  await expectText(jobRow(page, "untraced"), /not traced( –){10}$/);

  Object.assign(host.overview, { jobs: [], processes: [], processes_caveat: "It is paused." });
  await expectText(detail, /is not known\. It is paused\.$/);
  await expectText(page.locator("#jobs"), /^Jobs Open all It is paused\.$/);
  host.overview.processes_caveat = null;
  await expectText(detail, /has ended/);
});

hostTest("recent incidents and finished jobs come with their evidence", async (page) => {
  const [incident, job] = [0, 1].map((index) => page.locator("#recent .card").nth(index));
  await expectText(
    incident,
    /<img src=x> ran out of memory job 70 · GPU 3 · 3 times · 1\d min ago/,
  );
  await expectText(
    job,
    /^out of memory job 70 tenant · ran 3 h · 2 GPUs, 6.00 GPU-hours · 81% busy/,
  );
  await incident.getByText("Evidence").click();
  await incident.getByText("it asked for 2 GiB").waitFor();
  await page.getByText("There are more, which warpwatch jobs lists.").waitFor();
});

hostTest("on a narrow screen what is wrong comes first, and no figure is cut off", async (page) => {
  await page.setViewportSize(browser.NARROW);
  await assertInView(page.getByRole("heading", { name: "GPU 7 has had a fatal Xid" }));
  const row = jobRow(page, "job 77");
  await row.evaluate((node) => node.scrollIntoView({ block: "center" }));
  await assertInView(row.getByText("stuck 14 h"));
  await assertInView(row.getByText("8 GiB"));
});

hostTest("a process that has a dead one's pid does not get its finding", async (page, host) => {
  const leak = page.locator("#findings .card", { hasText: "keeps growing" });
  await page.evaluate(() => (location.hash = "200"));
  await expectText(page.locator("#detail"), /keeps growing/);
  assert.equal(await leak.locator('a[href="#200"]').count(), 1);

  host.overview.findings.find(({ kind }) => kind === "memory_growing").live_pids = [];
  await host.refresh();
  assert.doesNotMatch(await page.locator("#detail").innerText(), /keeps growing/);
  assert.equal(await leak.locator('a[href="#200"]').count(), 0);
});

hostTest("a GPU's finding and the jobs on that GPU lead to each other", async (page, host) => {
  const [xid] = host.overview.findings;
  xid.device_jobs = [host.job("worker2").key];
  host.job("worker2").device_finding = host.overview.devices[7].worst_finding;
  const card = page.locator("#findings .card", { hasText: "fatal Xid" });
  await expectText(card, /GPU 7 on it: worker2 for \d+ min the host's fault/);
  await card.getByRole("button", { name: "worker2" }).click();
  await assertFocused(jobButton(page, "worker2"));

  const green = await colourOf(jobRow(page, "worker1").getByText("running"));
  for (const row of [jobRow(page, "worker2"), processRow(page, 1002)]) {
    assert.notEqual(await colourOf(row.getByText("running")), green);
  }
  await jobRow(page, "worker2").getByRole("button", { name: "finding on its GPU" }).click();
  await assertFocused(card);
});

hostTest("a job's rates are not known while those of one rank are not", async (page, host) => {
  await expectText(jobRow(page, "job 77"), / 7% 0 0 B 0% 8 GiB/);
  Object.assign(host.process(101), { launches: null, copied_bytes: null, wait_seconds: null });
  await expectText(jobRow(page, "job 77"), / 7% – – – 8 GiB/);
});

hostTest("each of 16 ranks with long pids takes one line", async (page, host) => {
  host.growHungJob();
  await host.refresh();
  const heightOf = async (row) => (await row.boundingBox()).height;
  const oneLine = await heightOf(jobRow(page, "worker1"));
  const rows = await page.locator("tr.process").all();
  assert.equal(rows.length, 16);
  for (const row of rows) assert((await heightOf(row)) < 1.3 * oneLine, await row.innerText());
});
