import { token } from "./api.js";
import { byId, visible } from "./dom.js";
import { showHosts } from "./hosts.js";
import { showChosenJob, showJobs } from "./jobs.js";
import { showServers } from "./servers.js";

const REFRESH_MILLIS = 1000;

function tell(troubles) {
  byId("trouble").hidden = troubles.length === 0;
  byId("trouble").textContent = troubles.map(visible).join("\n");
}

async function refresh() {
  let troubles = [];
  let failure = null;
  try {
    troubles = await showServers();
    byId("content").hidden = false;
    byId("sign-in").hidden = true;
    tell(troubles);
    await Promise.all([showChosenJob(), showJobs(), showHosts()]);
  } catch (error) {
    failure = error;
  }
  const refused = ["unauthenticated", "permission_denied"].includes(failure?.code);
  byId("sign-in").hidden = !refused;
  byId("sign-out").hidden = !token.get();
  byId("content").hidden ||= refused;
  byId("content").classList.toggle("stale", failure !== null);
  if (refused) {
    tell(token.get() ? [failure.message] : []);
  } else if (failure) {
    tell([...(troubles.length ? troubles : [failure.message]), "What is shown may be out of date."]);
  }
  return !refused;
}

// One refresh runs at a time, so a slow reply never overwrites a newer one.
let asked;
let wake = () => {};

function refreshSoon() {
  asked = true;
  wake();
}

addEventListener("hashchange", refreshSoon);
addEventListener("resize", refreshSoon);
document.addEventListener("visibilitychange", refreshSoon);
byId("prefix").addEventListener("input", refreshSoon);
byId("host-filter").addEventListener("input", refreshSoon);
byId("jobs").addEventListener("click", (event) => event.target.closest("a") && scrollTo(0, 0));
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
