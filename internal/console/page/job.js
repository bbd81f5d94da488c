// The card of the job that the URL names.

import { coordinator, refusalOf, together } from "./api.js";
import { byId, element, facts, name, note, prose, show, tinted } from "./dom.js";
import { describeHistory, historyOf } from "./history.js";
import { changedAt, stateOf } from "./jobs.js";
import { link, place } from "./place.js";
import { hideStages, showStages } from "./stages.js";
import { moment } from "./time.js";

const ACQUISITIONS = ["EVENT_KIND_JOB_ACQUIRED", "EVENT_KIND_JOB_TAKEN_OVER"];

function waitOf(job) {
  const since = (time) => (time ? [", since ", ...moment(time)] : []);
  if (job.outcome !== "OUTCOME_UNSPECIFIED") {
    return [];
  } else if (job.lease !== "LEASE_STATE_LIVE") {
    return ["a new driver", ...since(job.leaseChangedAt)];
  }
  return job.waitingFor ? [name(job.waitingFor), ...since(job.waitingSince)] : [];
}

function takeoverOf(events) {
  const [before, last] = events.filter((event) => ACQUISITIONS.includes(event.kind)).slice(-2);
  return last ? ["from ", name(before.driver), " at ", ...moment(last.at)] : [];
}

export async function showChosenJob() {
  const at = place();
  byId("job").hidden = !at.job;
  if (!at.job) {
    return hideStages();
  }
  const title = (state) => element("div", { class: "bar" }, element("h2", {}, name(at.job)), state, link("Close", {}));
  try {
    const [job, history] = await together(coordinator("GetJob", { job: at.job }), historyOf({ job: at.job }));
    show("job-head", title(stateOf(job)), facts({
      Failure: job.failure && prose(job.failure),
      "Waits for": waitOf(job),
      Output: job.output && name(job.output),
      Driver: [name(job.driver), ", ", tinted("whole", `epoch ${job.epoch}`)],
      "Taken over": takeoverOf(history.events),
      Created: moment(job.createdAt),
      Stopped: job.lease !== "LEASE_STATE_LIVE" && moment(changedAt(job)),
    }));
    show("job-history", ...describeHistory(history));
    await showStages(at);
  } catch (error) {
    show("job-head", title(""), note(name(refusalOf(error))));
    show("job-history");
    hideStages();
  }
}
