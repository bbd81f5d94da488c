// One host: the words for its state, and the card of the host that the URL names.

import { coordinator, refusalOf, together } from "./api.js";
import { because, byId, count, element, facts, line, name, note, show, tinted, word } from "./dom.js";
import { describeHistory, historyOf } from "./history.js";
import { jobLink, link, place } from "./place.js";
import { clock, timeLeft } from "./time.js";

const MAX_WAITS_LISTED = 100;
const TONES = { active: "good", decommissioning: "warn", decommissioned: "quiet", lost: "bad", silent: "bad", dead: "bad" };

const toned = (state) => tinted(`whole ${TONES[state] ?? ""}`, state);

export const stateOf = (host) => toned(word(host.state));
export const agentOf = (host) => toned(word(host.agentState).replace("unspecified", "none"));
export const isDraining = (host) => word(host.state) === "decommissioning";
export const deadlineOf = (host) => (host.deadline ? `${timeLeft(host.deadline)} left` : "no deadline");

export function barsOf(host) {
  const lines = host.notices.map((notice) => line("notice from ", name(notice.source), ...because(notice.reason)));
  if (word(host.state) === "lost") {
    lines.push(line("its agent died with no notice"));
  } else if (word(host.agentState) === "silent") {
    lines.push(line("its agent fell silent, together with most others"));
  }
  for (const bar of host.exclusions.filter((e) => ["operator", "job"].includes(word(e.cause)))) {
    lines.push(line(
      ...(bar.executor ? ["executor ", name(bar.executor), " "] : []), "excluded by ", ...(bar.job ? ["job ", jobLink(bar.job)] : ["an operator"]),
      ...(bar.deadline ? [` for ${timeLeft(bar.deadline)}`] : []), ...because(bar.reason)));
  }
  return lines;
}

function describeWait({ job, released, outputs, graceDeadline }) {
  const kept = count(outputs, "shuffle output");
  let why = released ? `still needs ${kept}` : `not released${outputs > 0 ? `, ${kept}` : ""}`;
  if (graceDeadline) {
    why = `no driver, ${kept} held for ${timeLeft(graceDeadline)}`;
  }
  return element("div", { "data-key": job }, jobLink(job), `: ${why}`);
}

export async function showChosenHost() {
  const chosen = place().host;
  byId("host").hidden = !chosen;
  if (!chosen) {
    return;
  }
  const title = (state) => element("div", { class: "bar" }, element("h2", {}, name(chosen)), state, link("Close", {}));
  try {
    const [{ hosts: [host] }, history] = await together(coordinator("ListHosts", { hosts: [chosen] }), historyOf({ host: chosen }));
    if (!host) {
      return show("host", title(""), note("There is no such host."));
    }
    const unlisted = host.waitingFor.length === MAX_WAITS_LISTED ? [note(`These are the first ${MAX_WAITS_LISTED} by name.`)] : [];
    show("host", title(stateOf(host)), facts({
      "Why blacklisted": barsOf(host),
      Drain: isDraining(host) && [deadlineOf(host), ...(host.deadline ? [", until ", clock(host.deadline)] : [])],
      "Waits for": [...host.waitingFor.map(describeWait), ...unlisted],
      Agent: agentOf(host),
      Aliases: host.aliases.map((alias) => line(name(alias))),
    }), ...describeHistory(history));
  } catch (error) {
    show("host", title(""), note(name(refusalOf(error))));
  }
}
