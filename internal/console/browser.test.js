// Tests a follower's console in Chromium, which is taken from CHROMIUM or found in PATH. SCREENSHOT names a file for the
// README's picture.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { chromium } from "playwright-core";
import { kill, startServers } from "./servers.fixture.js";

const JOB = "nightly/2026-12-25";
const PARTITIONS = 1_000_000;
const DONE = 420_000;
const HELD = 500_123;
const PATIENCE_MILLIS = 60_000;
const [DESKTOP, TABLET, PHONE] = [{ width: 1180, height: 900 }, { width: 1024, height: 768 }, { width: 375, height: 667 }];
const TIME = /\d{4}-\d\d-\d\d \d\d:\d\d:\d\d/;

let servers, browser, page, epoch, agents, stuckRun;
const requested = new Set();
const pageErrors = [];

const commit = (stage, partition) => ({ job: JOB, stage, partition, attempt: { epoch }, host: `worker-${1 + (partition % 4)}` });
const sees = (selector, text) => page.locator(selector).getByText(text).first().waitFor();
const open = (fields) => page.evaluate((hash) => (location.hash = hash), new URLSearchParams(fields).toString());
const rowOf = (list, text) => page.locator(`${list} tbody tr`, { hasText: text });
const namesIn = (list) => page.locator(`${list} td:first-child > a`).allInnerTexts();
const filterOf = (list) => page.locator(`section:has(${list}) input[type=search]`);
const range = (length) => [...Array(length).keys()];
const batch = async (kind, requests) => (await servers.call("Batch", { calls: requests.map((r) => ({ [kind]: r })) })).results.map((r) => r[kind]);

// refreshes returns once that many refreshes of the page have begun and ended.
async function refreshes(count) {
  for (let i = 0; i <= count; i++) {
    await page.waitForRequest(/GetStatus$/);
  }
}

// runStuck waits for as long as the file "hold" exists.
const runStuck = (...flags) => servers.run("--job", "stuck", "--out", "stuck", "--ttl", "1h", ...flags, "good.txt", "--", "sh", "-c", "while [ -e hold ]; do sleep 0.1; done");

async function commitAll(stage, partitions) {
  for (let i = 0; i < partitions.length; i += 4096) {
    await servers.call("Batch", { calls: partitions.slice(i, i + 4096).map((p) => ({ commit: commit(stage, p) })) });
  }
}

async function fill() {
  agents = [servers.startAgent("worker-1", "--alias", "rack-9.example"), servers.startAgent("worker-2"), servers.startAgent("worker-3")];
  const earlier = { job: "nightly/2026-12-24", ...(await servers.call("AcquireJob", { job: "nightly/2026-12-24", driver: "etl-1.example/4180" })) };
  await servers.call("StartStage", { job: earlier.job, epoch: earlier.epoch, stage: "write", partitions: 64 });
  await servers.call("Batch", { calls: range(64).map((p) => ({ commit: { ...commit("write", p), job: earlier.job, attempt: { epoch: earlier.epoch } } })) });
  await servers.call("FinishJob", { job: earlier.job, epoch: earlier.epoch, outcome: "OUTCOME_SUCCEEDED" });

  ({ epoch } = await servers.call("AcquireJob", { job: JOB, driver: "etl-2.example/977", ttl: "3600s" }));
  await servers.call("StartStage", { job: JOB, epoch, stage: "map", partitions: 200, shuffle: true });
  await servers.call("StartStage", { job: JOB, epoch, stage: "write", partitions: PARTITIONS });
  await commitAll("map", range(200));
  const stragglers = new Set([71_234, 233_001, 310_987]);
  const front = (p) => p < DONE - 60_000 || (p * 7919) % 60_000 < DONE - p;
  await commitAll("write", range(DONE).filter((p) => front(p) && !stragglers.has(p)));
  const holders = [HELD, 233_001, ...Array.from({ length: 40 }, (_, i) => DONE + i * 700)];
  await servers.call("Batch", { calls: holders.map((p) => ({ canCommit: commit("write", p) })) });

  await servers.call("DecommissionHost", { host: "worker-2", timeout: "900s", source: "autoscaler", reason: "scale-in" });
  await servers.call("ExcludeHost", { host: "worker-4", reason: "failing disk" });
  await servers.call("ExcludeHost", { host: "worker-3", job: JOB, executor: "7", reason: "two tasks failed" });

  ["good.txt", "corrupt.txt", "hold"].forEach((file) => writeFileSync(join(servers.dir, file), file));
  stuckRun = runStuck();
}

before(async () => {
  servers = await startServers();
  await fill();
  browser = await chromium.launch({ executablePath: process.env.CHROMIUM ?? execSync("command -v chromium", { encoding: "utf8" }).trim() });
  page = await browser.newPage({ ignoreHTTPSErrors: true, viewport: DESKTOP });
  page.setDefaultTimeout(PATIENCE_MILLIS);
  // Speed up the page's timers, or most of the tests' time would go on waiting for the next refresh.
  await page.addInitScript(() => {
    const wait = setTimeout;
    window.setTimeout = (then, millis) => wait(then, millis / 5);
  });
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

test("hosts show why they are blacklisted, and drains count down", async () => {
  await sees("#hosts", "notice from autoscaler: scale-in");
  await sees("#hosts", "excluded by an operator: failing disk");
  await sees("#hosts", `executor 7 excluded by job ${JOB} for`);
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
    await open({ job: JOB, stage: "write", partition: 233_001 });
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

test("an address with a bad number or stage says so, and the job stays", async () => {
  for (const [key, value] of [["partition", "abc"], ["partition", "-1"], ["partition", "1.5"], ["partition", "9999999999"], ["start", "x"], ["end", "1e3"]]) {
    await open({ job: JOB, stage: "write", [key]: value });
    await sees("#slot", `${key}=${value}, which is not a partition's number`);
  }
  await open({ job: JOB, stage: "write", partition: 2 ** 31 - 1 });
  await sees("#slot", "Partition 2,147,483,647 does not exist");
  await open({ job: JOB, stage: "none" });
  await sees("#slot", 'no stage "none"');
  assert.deepEqual(await namesIn("#stages"), ["map", "write"]);
});

test("a failed run is told from a good one, and says why", async () => {
  const script = 'grep -q good || { printf "reading\\n<b>bad magic</b>\\n" >&2; exit 3; }';
  const run = (job, ...inputs) => servers.run("--job", job, "--out", `out/${job}`, "--attempts", "2", ...inputs, "--", "sh", "-c", script);
  assert.deepEqual(await Promise.all([run("sound", "good.txt"), run("broken", "good.txt", "corrupt.txt")]), [0, 1]);
  await rowOf("#jobs", "broken").locator(".bad", { hasText: "run failed" }).waitFor();
  await rowOf("#jobs", "sound").filter({ hasText: "succeeded" }).getByText(TIME).waitFor();

  await page.locator("#jobs").getByText("broken", { exact: true }).click();
  await sees("#job-head", "corrupt.txt");
  await sees("#job-head", /\/out\/broken$/);
  const attempts = rowOf("#job-history", /An attempt at .*corrupt\.txt/);
  await attempts.nth(1).waitFor();
  await attempts.first().locator("summary").click();
  await refreshes(1);
  assert.match(await attempts.first().innerText(), /reading\n<b>bad magic<\/b>/);
});

test("a stuck run says what it waits for, and who took it over", async () => {
  await open({ job: "stuck" });
  await sees("#job-head", /good\.txt.*, since \d{4}/);
  const { driver } = await servers.call("GetJob", { job: "stuck" });
  const successor = runStuck("--takeover");
  await sees("#job-head", `from ${driver} at `);
  await sees("#job-history", `took the job over from ${driver}`);
  rmSync(join(servers.dir, "hold"));
  assert.deepEqual(await Promise.all([stuckRun, successor]), [1, 0]);
});

const isOnScreen = (selector) => page.locator(selector).evaluate((element) => {
  const box = element.getBoundingClientRect();
  return element.contains(document.elementFromPoint(box.left + 2, box.top + box.height / 2));
});

test("stages are in the order of their numbers, and the chosen one is on screen", async () => {
  const job = "many-stages";
  const { epoch } = await servers.call("AcquireJob", { job, driver: "d", ttl: "3600s" });
  await batch("startStage", range(2100).map((n) => ({ job, epoch, stage: `${n}`, partitions: 300 })));
  await servers.call("AbortStage", { job, epoch, stage: "2", reason: "the disk is full" });
  await open({ job, stage: "80" });
  await sees("#stage-title", "80: partitions");
  await refreshes(0);
  assert.deepEqual((await namesIn("#stages")).slice(0, 12), range(12).map(String));
  assert.deepEqual([await isOnScreen('#stages a:has(:text-is("80"))'), await isOnScreen("#map")], [true, true]);
  await rowOf("#stages", "the disk is full").filter({ hasText: "aborted" }).getByText(TIME).waitFor();
  await page.getByText("Later stages").click();
  await sees("#stage-title", "100: partitions");

  const { nextPageToken } = await servers.call("ListStages", { job, pageSize: 2000 });
  await open({ job, stages: nextPageToken });
  await sees("#stage-title", "909: partitions");
});

test("a drain shows every job that it waits for, and a host's history tells why it drained", async () => {
  const jobs = range(12).map((n) => `waiter-${n + 10}`);
  const epochs = (await batch("acquireJob", jobs.map((job) => ({ job, driver: "d", ttl: "3600s" })))).map((job) => job.epoch);
  await batch("startStage", jobs.map((job, i) => ({ job, epoch: epochs[i], stage: "s", partitions: 1 })));
  await rowOf("#hosts", "worker-2").getByText("waiter-15").waitFor();
  await rowOf("#hosts", "worker-2").getByText("and more").click();
  await sees("#host", "waiter-21: not released");
  await sees("#host", `${JOB}: not released, 50 shuffle outputs`);
  await sees("#host", "Notice from autoscaler, with 15m to go: scale-in");

  await batch("finishJob", jobs.map((job, i) => ({ job, epoch: epochs[i], outcome: "OUTCOME_SUCCEEDED" })));
  await rowOf("#hosts", "worker-2").filter({ hasNotText: "waiter" }).waitFor();
});

test("a crowd of drains is listed a few at a time", async () => {
  const hosts = range(11).map((n) => `crowd-${n}`);
  const asked = [];
  const record = (request) => request.url().endsWith("ListHosts") && asked.push(request.postDataJSON());
  page.on("request", record);
  await batch("decommissionHost", hosts.map((host) => ({ host })));
  await rowOf("#hosts", /crowd.*waits for/).nth(hosts.length - 1).waitFor();
  page.off("request", record);
  assert.deepEqual(asked.filter((request) => !request.ownWaitOnly && !(request.hosts?.length <= 10)), []);
  await batch("recommissionHost", hosts.map((host) => ({ host })));
});

test("the focus stays on a link whose row moves", async () => {
  await open({});
  const link = page.locator("#jobs a", { hasText: "broken" });
  await link.focus();
  await servers.call("AcquireJob", { job: "newcomer", driver: "d" });
  await sees("#jobs", "newcomer");
  assert.equal(await page.evaluate(() => document.activeElement.textContent), "broken");
  await servers.call("AcquireJob", { job: "broken", driver: "resumer" });
  await sees("#jobs", "resumer");
  assert.equal(await page.evaluate(() => document.activeElement.textContent), "broken");
});

test("running jobs come before thousands of newer ones", async () => {
  const jobs = range(2100).map((n) => `a-${n}`);
  const acquired = await batch("acquireJob", jobs.map((job) => ({ job, driver: "d" })));
  await batch("releaseJob", jobs.map((job, i) => ({ job, epoch: acquired[i].epoch })));
  await rowOf("#jobs", "released").nth(50).waitFor();
  assert.ok((await namesIn("#jobs")).slice(0, 5).includes(JOB));
  await sees("#jobs", /100 of 2,1\d\d/);
});

test("the filters match any part in any case, and are in the address", async () => {
  await filterOf("#jobs").fill("OUT/Sound ");
  await filterOf("#hosts").fill("Rack-9");
  await page.reload();
  await page.locator("#jobs").getByText("sound", { exact: true }).click();
  await sees("#job-history", "The job succeeded");
  await sees("#hosts", "worker-1");
  assert.deepEqual([await namesIn("#jobs"), await namesIn("#hosts")], [["sound"], ["worker-1"]]);
  assert.equal(await filterOf("#jobs").inputValue(), "OUT/Sound ");
  await open({});
  await sees("#jobs", JOB);
  assert.equal(await filterOf("#jobs").inputValue(), "");
});

test("nothing is cut off on a narrow screen", async (t) => {
  t.after(() => page.setViewportSize(DESKTOP));
  await servers.call("AcquireJob", { job: "long".repeat(100), driver: "long".repeat(100) });
  await open({ job: JOB, host: "worker-2" });
  await sees("#jobs", "longlong");
  await sees("#stage-title", "write");
  for (const viewport of [PHONE, TABLET]) {
    await page.setViewportSize(viewport);
    const cutOff = await page.locator(".card *").evaluateAll((all) => all
      .filter((element) => element.getBoundingClientRect().right > element.closest(".card").getBoundingClientRect().right)
      .map((element) => element.textContent.slice(0, 40)));
    assert.deepEqual(cutOff, []);
  }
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
  await sees("#job-history", `Driver ${markup}\\u{202e}`);
  await sees("#hosts", `an operator: ${markup}`);
  await page.locator("#slot a").click();
  await sees("#host", `excluded for every job: ${markup}`);
  assert.equal(await page.locator("main img, main b").count(), 0);
});

test("a job or a host that is gone says so", async () => {
  await open({ job: "none", host: "none" });
  await sees("#job-head", 'there is no job "none"');
  await sees("#host", "There is no such host");
});

test("a leader of the first release is named as the reason for a missing list", async (t) => {
  const refusal = { code: "invalid_argument", message: "the call is, or has a field that is, newer than this version of Gavel" };
  t.after(() => page.unrouteAll({ behavior: "wait" }));
  await page.route(/(ListJobs|ListHosts|GetHistory)$/, (route) => route.fulfill({ status: 400, json: refusal }));
  await open({ job: JOB });
  for (const part of ["#jobs", "#hosts", "#job-history"]) {
    await sees(part, "The leader is of an earlier release");
  }
  await sees("#stage-title", "write");
});

test("a tab in the background drops the hosts of a cluster that was replaced", async (t) => {
  const tab = await browser.newPage();
  t.after(() => tab.close());
  tab.setDefaultTimeout(PATIENCE_MILLIS);
  // A headless tab is never hidden, so this one pretends to be. It then refreshes only at a visibilitychange event.
  await tab.addInitScript(() => Object.defineProperty(document, "hidden", { value: true }));
  for (const host of ["of-the-old", "of-the-new"]) {
    const dev = await servers.startDev();
    await dev.call("ExcludeHost", { host });
    await (tab.url() === "about:blank" ? tab.goto(`http://${dev.address}/`) : tab.evaluate(() => document.dispatchEvent(new Event("visibilitychange"))));
    await tab.locator("#hosts").getByText(host).waitFor();
    assert.equal(await tab.locator("#hosts tbody tr").count(), 1);
    await kill(dev.child);
  }
});

test("a follower shows the leader's alarm, and which agents are silent", async () => {
  await servers.makeFirstFollow();
  await Promise.all([kill(agents[0]), kill(agents[2])]);
  await sees("#trouble", "2 of 2 agents fell silent together");
  await rowOf("#hosts", "worker-1").locator(".bad", { hasText: "silent" }).waitFor();
});

test("a dead server raises a banner, which holds still once the quorum is lost", async () => {
  await kill(servers.processes[1]);
  await sees("#trouble", `Server ${servers.addresses[1]}: does not answer`);
  await kill(servers.processes[2]);
  await sees("#trouble", /No leader: no quorum: 1 of 3/);
  await sees("#trouble", "out of date");
  const changes = await page.locator("#trouble").evaluateHandle((banner) => {
    const texts = [];
    new MutationObserver(() => texts.push(banner.textContent)).observe(banner, { subtree: true, childList: true, characterData: true });
    return texts;
  });
  await refreshes(1);
  assert.deepEqual(await changes.jsonValue(), []);
  await kill(servers.processes[0]);
  await sees("#trouble", "This server does not answer");
});

test("nothing came from elsewhere, and no script failed", () => {
  assert.deepEqual([...requested], [servers.addresses[0]]);
  assert.deepEqual(pageErrors, []);
});
