// Answers the page's requests with the documents of agent/tests/e2e/browser/made_up.rs. Each
// overview is one second later than the last, and its running processes have launched more.

const assert = require("node:assert/strict");
const { readFileSync } = require("node:fs");
const { test } = require("node:test");
const { URL_OF_PAGE, eventually, withPage } = require("./browser.js");

class MadeUpHost {
  /** While this is true, requests for the overview get no answer, as from a stopped agent. */
  isSilent = false;
  #unanswered = [];

  constructor(page) {
    this.page = page;
    Object.assign(this, JSON.parse(readFileSync(process.env.PAGE_DOCUMENTS)));
  }

  async serve() {
    await this.page.route("**/api/v1/recent", (route) => route.fulfill({ json: this.recent }));
    await this.page.route("**/api/v1/overview", (route) =>
      this.isSilent ? this.#unanswered.push(route) : this.#answer(route),
    );
  }

  #answer(route) {
    const now = ++this.overview.timestamp_seconds;
    for (const process of this.overview.processes.filter(({ state }) => state === "running")) {
      process.launches += process.pid + (now % 50) * 100;
    }
    return route.fulfill({ json: this.overview });
  }

  job(name) {
    return this.overview.jobs.find((job) => job.name === name);
  }

  process(pid) {
    return this.overview.processes.find((process) => process.pid === pid);
  }

  /** Gives job 77 sixteen ranks, each on a GPU of its own. The others wait for rank 14. */
  growHungJob() {
    const job = this.job("job 77");
    const ranks = Array.from({ length: 16 }, (_, rank) => ({
      ...this.process(rank === 14 ? 102 : 100),
      rank,
      pid: 3900000 + rank,
      devices: [`GPU ${rank}`],
      memory_used_bytes: (rank + 1) * 2 ** 30,
    }));
    const others = this.overview.processes.filter((process) => process.job !== job.key);
    this.overview.processes = [...ranks, ...others];
    Object.assign(job, { pids: ranks.map(({ pid }) => pid), held_up_by_pid: 3900014 });
  }

  /** Ends a process, and its job too if that has no other. */
  endProcess(pid) {
    const { overview } = this;
    overview.processes = overview.processes.filter((process) => process.pid !== pid);
    for (const job of overview.jobs) job.pids = job.pids.filter((other) => other !== pid);
    overview.jobs = overview.jobs.filter((job) => job.pids.length > 0);
  }

  /** Adds healthy jobs of one process each. Their names are `extra0` and on. */
  addJobs(count) {
    const { jobs, processes } = this.overview;
    for (let number = 0; number < count; number++) {
      const [name, pid] = [`extra${number}`, 10000 + number];
      jobs.push({ ...jobs.at(-1), key: name, name, pids: [pid] });
      processes.push({ ...processes.at(-1), job: name, pid });
    }
  }

  /** Waits until the page has drawn an overview that was made after this call. */
  async refresh() {
    const asked = this.overview.timestamp_seconds * 1000;
    const takenAt = () => this.page.locator("#taken-at").getAttribute("datetime");
    await eventually(async () => assert(Date.parse(await takenAt()) > asked, "no refresh"));
  }

  /** Falls silent, and waits until the page has dealt with every answer and has asked again. */
  async fallSilent() {
    this.isSilent = true;
    await eventually(() => assert(this.#unanswered.length > 0, "no request"));
  }

  /** Answers the requests that wait, and no later one. */
  async answerOnce() {
    await Promise.all(this.#unanswered.splice(0).map((route) => this.#answer(route)));
    await this.fallSilent();
  }

  async resume() {
    this.isSilent = false;
    await Promise.all(this.#unanswered.splice(0).map((route) => this.#answer(route)));
  }
}

/** Defines a test that starts once the page shows the made-up host. */
function hostTest(name, steps) {
  test(name, () =>
    withPage(async (page) => {
      const host = new MadeUpHost(page);
      await host.serve();
      await page.goto(URL_OF_PAGE);
      await host.refresh();
      await steps(page, host);
    }),
  );
}

module.exports = { hostTest };
