// The console in Chromium, which CHROMIUM names or PATH has. SCREENSHOT names a file for the README's picture.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { after, before, test } from "node:test";
import { chromium } from "playwright-core";
import { startServers } from "./servers.fixture.js";

const JOB = "nightly/2026-12-25";
const PARTITIONS = 1_000_000;
const DONE = 420_000;
const HELD = 500_123;

let servers, browser, page, epoch;
const requested = new Set();
const pageErrors = [];

const commit = (stage, partition) => ({ job: JOB, stage, partition, attempt: { epoch }, host: `worker-${1 + (partition % 4)}` });
const sees = (selector, text) => page.locator(selector).getByText(text).first().waitFor();

async function commitAll(stage, partitions) {
  for (let i = 0; i < partitions.length; i += 4096) {
    await servers.call("Batch", { calls: partitions.slice(i, i + 4096).map((p) => ({ commit: commit(stage, p) })) });
  }
}

async function fill() {
  ["worker-1", "worker-2", "worker-3"].forEach(servers.startAgent);
  const earlier = { job: "nightly/2026-12-24", ...(await servers.call("AcquireJob", { job: "nightly/2026-12-24", driver: "etl-1.example/4180" })) };
  await servers.call("StartStage", { job: earlier.job, epoch: earlier.epoch, stage: "write", partitions: 64 });
  await servers.call("Batch", { calls: [...Array(64).keys()].map((p) => ({ commit: { ...commit("write", p), job: earlier.job, attempt: { epoch: earlier.epoch } } })) });
  await servers.call("FinishJob", { job: earlier.job, epoch: earlier.epoch, outcome: "OUTCOME_SUCCEEDED" });

  ({ epoch } = await servers.call("AcquireJob", { job: JOB, driver: "etl-2.example/977", ttl: "3600s" }));
  await servers.call("StartStage", { job: JOB, epoch, stage: "map", partitions: 200, shuffle: true });
  await servers.call("StartStage", { job: JOB, epoch, stage: "write", partitions: PARTITIONS });
  await commitAll("map", [...Array(200).keys()]);
  const stragglers = new Set([71_234, 233_001, 310_987]);
  const front = (p) => p < DONE - 60_000 || (p * 7919) % 60_000 < DONE - p;
  await commitAll("write", [...Array(DONE).keys()].filter((p) => front(p) && !stragglers.has(p)));
  const holders = [HELD, 233_001, ...Array.from({ length: 40 }, (_, i) => DONE + i * 700)];
  await servers.call("Batch", { calls: holders.map((p) => ({ canCommit: commit("write", p) })) });

  await servers.call("DecommissionHost", { host: "worker-2", timeout: "900s", source: "autoscaler", reason: "scale-in" });
  await servers.call("ExcludeHost", { host: "worker-4", reason: "failing disk" });
  await servers.call("ExcludeHost", { host: "worker-3", job: JOB, executor: "7", reason: "two tasks failed" });
}

before(async () => {
  servers = await startServers();
  await fill();
  browser = await chromium.launch({ executablePath: process.env.CHROMIUM ?? execSync("command -v chromium", { encoding: "utf8" }).trim() });
  page = await browser.newPage({ ignoreHTTPSErrors: true, viewport: { width: 1180, height: 900 } });
  page.on("request", (request) => requested.add(new URL(request.url()).host));
  page.on("pageerror", (error) => pageErrors.push(error));
  await page.goto(`https://${servers.addresses[0]}/`);
});

after(async () => {
  await browser?.close();
  await servers?.stop();
});

test("nothing shows without a token that may read", async () => {
  for (const [token, complaint] of [["a.b.c", "not one of this cluster's"], [servers.tokenOf("agent"), "does not allow"]]) {
    await page.fill("#token", token);
    await page.keyboard.press("Enter");
    await sees("#trouble", complaint);
    await page.locator("#content").waitFor({ state: "hidden" });
  }
  await page.fill("#token", ` ${servers.tokenOf("read")} `);
  await page.keyboard.press("Enter");
  await sees("#jobs", "etl-2.example/977");
  await sees("#servers", /^leader$/);
});

test("hosts show why they are barred, and drains count down", async () => {
  await sees("#hosts", "notice from autoscaler: scale-in");
  await sees("#hosts", "barred by an operator: failing disk");
  await sees("#hosts", `executor 7 barred by job ${JOB} for`);
  await sees("#hosts", `waits for ${JOB}`);
  const countdown = page.locator("#hosts td", { hasText: / s left/ });
  await countdown.filter({ hasNotText: (await countdown.innerText()).split("\n")[0] }).waitFor();
});

const colourAt = (x, y) => page.locator("#map").evaluate((canvas, at) => [...canvas.getContext("2d").getImageData(...at, 1, 1).data].join(), [x, y]);

test("two clicks lead from a million partitions to one", async () => {
  await page.locator("#jobs").getByText(JOB).click();
  await sees("#stage-title", "partitions 0 to 999,999, 500 to a square");
  const { height } = await page.locator("#map").boundingBox();
  assert.equal(await colourAt(4, 4), "42,127,184,255");
  assert.equal(await colourAt(4, height - 5), "223,227,234,255");
  await page.click("#map", { position: { x: 4, y: 4 } });
  await sees("#stage-title", "partitions 0 to 499");
  await page.click("#map", { position: { x: 4, y: 4 } });
  await sees("#slot", `Partition 0 is committed by attempt 0 (epoch ${epoch}, stage attempt 0) on worker-1`);
});

test("a partition's holder is shown, and its commit arrives with no reload", async () => {
  if (process.env.SCREENSHOT) {
    await page.evaluate((hash) => (location.hash = hash), new URLSearchParams({ job: JOB, stage: "write", partition: 233_001 }).toString());
    await sees("#slot", "233,001 is held");
    await page.mouse.move(0, 0);
    await page.screenshot({ path: process.env.SCREENSHOT, fullPage: true });
  }
  await page.fill("#partition", String(HELD));
  await page.keyboard.press("Enter");
  await sees("#slot", /Partition 500,123 is held by attempt 0 .* on worker-4/);
  await servers.call("Commit", commit("write", HELD));
  await sees("#slot", "Partition 500,123 is committed");
});

test("names stay text", async () => {
  const markup = `<img src=x onerror="window.ran=1"><b>&amp;#=`;
  const { epoch } = await servers.call("AcquireJob", { job: markup, driver: `${markup}\u202e\n` });
  await servers.call("StartStage", { job: markup, epoch, stage: markup, partitions: 1 });
  await servers.call("Commit", { job: markup, stage: markup, attempt: { epoch }, host: markup });
  await servers.call("ExcludeHost", { host: markup, reason: markup });
  await page.locator("#jobs a", { hasText: markup }).click();
  await sees("#stage-title", `${markup}: partitions 0 to 0`);
  await page.click("#map", { position: { x: 4, y: 4 } });
  await sees("#slot", `on ${markup}`);
  await sees("#job-head", `${markup}\\u{202e}\\u{a}`);
  await sees("#hosts", `an operator: ${markup}`);
  assert.equal(await page.locator("main img, main b").count(), 0);
});

test("a job that is gone says so", async () => {
  await page.evaluate(() => (location.hash = "job=none"));
  await sees("#job-head", 'there is no job "none"');
});

test("a lost quorum is explained, and so is a dead server", async () => {
  await servers.kill(1);
  await servers.kill(2);
  await sees("#trouble", /No leader: no quorum: 1 of 3[^]*out of date/);
  await servers.kill(0);
  await sees("#trouble", "This server does not answer");
});

test("nothing came from elsewhere, and no script failed", () => {
  assert.deepEqual([...requested], [servers.addresses[0]]);
  assert.deepEqual(pageErrors, []);
});
