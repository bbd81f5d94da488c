// The list of jobs. The server filters and orders it, since there may be very many.

import { coordinator, refusalOf } from "./api.js";
import { line, name, note, number, progress, show, table, tinted, word } from "./dom.js";
import { headline } from "./history.js";
import { filterOf, jobLink } from "./place.js";
import { clock } from "./time.js";

const ROWS = 100;
const TONES = { running: "good", publishing: "good", lapsed: "warn", failed: "bad", "run failed": "bad" };

export function stateOf(job) {
  let state = word(job.lease);
  if (job.outcome !== "OUTCOME_UNSPECIFIED") {
    state = word(job.outcome);
  } else if (job.failure) {
    state = "run failed";
  } else if (state === "live") {
    state = job.sealedStages > 0 ? "publishing" : "running";
  }
  return tinted(`whole ${TONES[state] ?? "quiet"}`, state);
}

export const changedAt = (job) => job.finishedAt ?? job.leaseChangedAt;

function rowOf(job) {
  const why = job.failure || (job.waitingFor && `waits for ${job.waitingFor}`);
  const title = [jobLink(job.job), why ? line(tinted("quiet", name(headline(why)))) : ""];
  return { key: job.job, cells: [title, stateOf(job), clock(changedAt(job)), name(job.driver), progress(job.committed, job.partitions)] };
}

export async function showJobs() {
  const search = filterOf("jobs");
  try {
    const { jobs, total } = await coordinator("ListJobs", { search, runningFirst: true, pageSize: ROWS });
    show("jobs",
      jobs.length ? table(["Job", "State", "Since", "Driver", "Committed"], jobs.map(rowOf)) : note(search ? "No job matches." : "No jobs yet."),
      ...(total > jobs.length ? [note(`${jobs.length} of ${number(total)}, running ones first. Use the filter to see others.`)] : []));
  } catch (error) {
    show("jobs", note(name(refusalOf(error))));
  }
}
