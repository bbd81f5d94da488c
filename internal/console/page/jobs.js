import { coordinator } from "./api.js";
import { byId, element, name, note, number, progress, show, table, tinted, word } from "./dom.js";
import { showMap } from "./map.js";
import { linkTo, place } from "./place.js";

const ROWS = 100;
const TONES = { running: "good", publishing: "good", lapsed: "warn", failed: "bad" };

function stateOf(job) {
  let state = word(job.lease);
  if (job.outcome !== "OUTCOME_UNSPECIFIED") {
    state = word(job.outcome);
  } else if (state === "live") {
    state = job.sealedStages > 0 ? "publishing" : "running";
  }
  return tinted(TONES[state] ?? "quiet", state);
}

const link = (text, to, chosen) => element("a", { href: linkTo(to), class: chosen ? "chosen" : "" }, name(text));

export async function showJobs() {
  const prefix = byId("prefix").value;
  const list = await coordinator("ListJobs", { prefix, pageSize: 2000 });
  const finished = (job) => Number(job.outcome !== "OUTCOME_UNSPECIFIED");
  const jobs = list.jobs.toSorted((a, b) => finished(a) - finished(b) || Date.parse(b.createdAt) - Date.parse(a.createdAt));
  const rows = jobs.slice(0, ROWS).map((job) => [
    link(job.job, { job: job.job }, job.job === place().job), stateOf(job), name(job.driver), job.epoch, progress(job.committed, job.partitions),
  ]);
  const more = jobs.length > ROWS ? [note(`${ROWS} of ${number(jobs.length)}${list.nextPageToken ? " or more" : ""}. Type the start of a name to see others.`)] : [];
  show("jobs", rows.length ? table(["Job", "State", "Driver", "Epoch", "Committed"], rows) : note(prefix ? "No job starts so." : "No jobs yet."), ...more);
}

export async function showChosenJob() {
  const at = place();
  byId("job").hidden = !at.job;
  if (!at.job) {
    return;
  }
  try {
    await showJob(at);
  } catch (error) {
    if (error.code !== "not_found" && error.code !== "invalid_argument") {
      throw error;
    }
    show("job-head", note(name(error.message)));
    show("stages");
    byId("stage").hidden = true;
  }
}

async function showJob(at) {
  const [job, list] = await Promise.all([
    coordinator("GetJob", { job: at.job }),
    coordinator("ListStages", { job: at.job, pageSize: 2000, pageToken: at.stages ?? "" }),
  ]);
  const stage = at.stage ?? (list.stages.findLast((s) => s.state === "STAGE_STATE_OPEN") ?? list.stages.at(-1))?.stage;
  show("job-head", element("div", { class: "bar" },
    element("h2", {}, name(job.job)), stateOf(job),
    tinted("quiet", "driver ", name(job.driver), `, epoch ${job.epoch}`), element("a", { href: "#" }, "Close")));
  const rows = list.stages.map((s) => [
    link(s.stage, { job: at.job, stage: s.stage, stages: at.stages ?? "" }, s.stage === stage),
    word(s.state) + (s.shuffle ? ", shuffle" : ""), s.stageAttempt, number(s.held), progress(s.committed, s.partitions),
  ]);
  const more = list.nextPageToken ? [element("a", { href: linkTo({ job: at.job, stages: list.nextPageToken }) }, "More stages")] : [];
  show("stages", rows.length ? table(["Stage", "State", "Attempt", "Held", "Committed"], rows) : note("No stages yet."), ...more);
  byId("stage").hidden = !stage;
  if (stage) {
    await showMap({ ...at, stage });
  }
}
