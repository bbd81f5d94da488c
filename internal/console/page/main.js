import { together, token } from "./api.js";
import { byId, line, name, show } from "./dom.js";
import { showChosenHost } from "./host.js";
import { showHosts } from "./hosts.js";
import { showChosenJob } from "./job.js";
import { showJobs } from "./jobs.js";
import { watchPlace } from "./place.js";
import { showServers } from "./servers.js";

const REFRESH_MILLIS = 1000;

async function showAll() {
  const { leaderAnswers, clusterId, troubles } = await showServers();
  byId("content").hidden = false;
  byId("sign-in").hidden = true;
  if (leaderAnswers) {
    await together(showChosenJob(), showChosenHost(), showJobs(), showHosts(clusterId));
  }
  return { troubles, stale: !leaderAnswers };
}

// refresh sets the banner once, at its end, or the banner would flicker.
async function refresh() {
  const { troubles, stale, refused = false } = await showAll().catch((error) => ({
    troubles: [error.message], stale: true, refused: ["unauthenticated", "permission_denied"].includes(error.code),
  }));
  byId("sign-in").hidden = !refused;
  byId("sign-out").hidden = !token.get();
  byId("content").hidden ||= refused;
  byId("content").classList.toggle("stale", stale);
  const lines = refused && !token.get() ? [] : troubles.map((trouble) => line(name(trouble)));
  show("trouble", ...lines, ...(stale && !refused ? [line("What is shown may be out of date.")] : []));
  return !refused;
}

// One refresh runs at a time, so a slow reply never overwrites a newer one.
let asked;
let wake = () => {};

function refreshSoon() {
  asked = true;
  wake();
}

watchPlace(refreshSoon);
addEventListener("resize", refreshSoon);
document.addEventListener("visibilitychange", refreshSoon);
byId("content").addEventListener("click", (event) => event.target.closest(".opens-card") && scrollTo(0, 0));
byId("sign-out").addEventListener("click", () => {
  token.set("");
  location.reload();
});
byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  token.set(byId("token").value.replace(/[^!-~]/g, ""));
  byId("token").value = "";
  refreshSoon();
});

for (;;) {
  asked = false;
  const goOn = (await refresh()) && !document.hidden;
  if (!asked) {
    await new Promise((resolve) => {
      wake = resolve;
      if (goOn) {
        setTimeout(resolve, REFRESH_MILLIS);
      }
    });
  }
}
