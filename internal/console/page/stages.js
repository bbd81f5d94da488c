// A job's stages, and which of them gets the map.

import { allPages, coordinator, paced, refusalOf } from "./api.js";
import { byId, byName, line, name, note, number, progress, show, table, tinted, word } from "./dom.js";
import { headline } from "./history.js";
import { showMap } from "./map.js";
import { link } from "./place.js";
import { clock, elapsed } from "./time.js";

const ROWS = 100;
let lastChoice;

// The server orders stages as text (1, 10, 2), so sorting them by number needs every page.
const stagesOf = paced(async (job) => (await allPages("ListStages", { job })).flatMap((page) => page.stages).sort((a, b) => byName(a.stage, b.stage)));

async function choose(at, stages) {
  if (at.stage) {
    return at.stage;
  } else if (at.stages) { // The first release's URLs have a page token here.
    return (await coordinator("ListStages", { job: at.job, pageToken: at.stages, pageSize: 1 })).stages[0]?.stage;
  }
  return (stages.findLast((s) => s.state === "STAGE_STATE_OPEN") ?? stages.at(-1))?.stage;
}

function rowOf(job, s, chosen) {
  const state = word(s.state);
  return {
    key: s.stage,
    cells: [
      [link(s.stage, { job, stage: s.stage }, { "aria-current": s.stage === chosen }), s.abortReason && line(tinted("bad", name(headline(s.abortReason))))],
      tinted(state === "aborted" ? "bad" : "", state + (s.shuffle ? ", shuffle" : "")),
      clock(s.startedAt), s.startedAt ? elapsed(s.startedAt, s.stoppedAt) : "", s.stageAttempt, number(s.held), progress(s.committed, s.partitions),
    ],
  };
}

function showTable(job, stages, chosen) {
  const first = ROWS * Math.floor(Math.max(0, stages.findIndex((s) => s.stage === chosen)) / ROWS);
  const rows = stages.slice(first, first + ROWS).map((s) => rowOf(job, s, chosen));
  const beyond = (text, s) => (s ? [link(text, { job, stage: s.stage })] : []);
  show("stages",
    ...beyond("Earlier stages", stages[first - 1]),
    rows.length ? table(["Stage", "State", "Started", "Open for", "Attempt", "Held", "Committed"], rows) : note("No stages yet."),
    ...beyond("Later stages", stages[first + ROWS]));
}

// reveal scrolls to the chosen stage only when the URL changes, so that the reader can scroll away from it.
function reveal(at) {
  const choice = JSON.stringify([at.job, at.stage]);
  const [list, row] = [byId("stages"), byId("stages").querySelector('[aria-current="true"]')?.closest("tr")];
  if (choice === lastChoice || !row) {
    return;
  }
  lastChoice = choice;
  const [outer, inner] = [list.getBoundingClientRect(), row.getBoundingClientRect()];
  if (inner.top < outer.top || inner.bottom > outer.bottom) {
    list.scrollTop += inner.top - outer.top - (outer.height - inner.height) / 2;
  }
  if (at.stage) {
    byId("stage").scrollIntoView({ block: "nearest" });
  }
}

function hideMap(...instead) {
  byId("stage").hidden = true;
  show("slot", ...instead);
}

export function hideStages() {
  lastChoice = undefined;
  show("stages");
  hideMap();
}

export async function showStages(at) {
  const stages = await stagesOf(at.job);
  const chosen = await choose(at, stages);
  showTable(at.job, stages, chosen);
  if (!chosen) {
    return hideMap();
  }
  await showMap(at, chosen).catch((error) => hideMap(note(name(refusalOf(error)))));
  reveal(at);
}
