import { coordinator } from "./api.js";
import { byId, element, name, note, number, show, table, tinted, word } from "./dom.js";

const ROWS = 100;
const TONES = { active: "good", decommissioning: "warn", decommissioned: "quiet", lost: "bad" };

let known = new Map();
let revision = "0";

// catchUp asks only for what has changed, since there may be many thousands.
async function catchUp() {
  const first = await coordinator("ListHosts", { afterRevision: revision, pageSize: 2000 });
  const next = first.complete ? new Map() : known;
  for (let page = first; ; page = await coordinator("ListHosts", { afterRevision: revision, pageSize: 2000, pageToken: page.nextPageToken })) {
    page.hosts.forEach((host) => next.set(host.host, host));
    if (!page.nextPageToken) {
      break;
    }
  }
  [known, revision] = [next, first.revision];
}

function timeLeft(deadline) {
  const seconds = Math.max(0, Math.ceil((Date.parse(deadline) - Date.now()) / 1000));
  const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
  return hours > 0 ? `${hours} h ${minutes} min` : `${minutes} min ${seconds % 60} s`;
}

const because = (reason) => (reason ? [": ", name(reason)] : []);

function barsOf(host) {
  const lines = host.notices.map((notice) => ["notice from ", name(notice.source), ...because(notice.reason)]);
  if (word(host.state) === "lost") {
    lines.push(["its agent died with no notice"]);
  }
  for (const bar of host.exclusions.filter((e) => ["operator", "job"].includes(word(e.cause)))) {
    lines.push([
      ...(bar.executor ? ["executor ", name(bar.executor), " "] : []), "barred by ", ...(bar.job ? ["job ", name(bar.job)] : ["an operator"]),
      ...(bar.deadline ? [` for ${timeLeft(bar.deadline)}`] : []), ...because(bar.reason),
    ]);
  }
  return lines.map((line) => element("div", {}, ...line));
}

function drainOf(host) {
  if (word(host.state) !== "decommissioning") {
    return "";
  }
  const jobs = host.waitingFor.slice(0, 3).flatMap((wait, i) => [i ? ", " : "waits for ", name(wait.job)]);
  return [host.deadline ? `${timeLeft(host.deadline)} left` : "no deadline", element("div", { class: "quiet" }, ...jobs, host.waitingFor.length > 3 ? ", …" : "")];
}

// urgency puts first what an operator is most likely to look for.
const urgency = (host) => ({ decommissioning: 0, lost: 2, decommissioned: 4 })[word(host.state)] ?? (host.exclusions.length ? 1 : 3);

export async function showHosts() {
  await catchUp();
  const filter = byId("host-filter").value.toLowerCase();
  const hosts = [...known.values()].filter((host) => host.host.includes(filter)).sort((a, b) => urgency(a) - urgency(b) || (a.host < b.host ? -1 : 1));
  const rows = hosts.slice(0, ROWS).map((host) => [
    name(host.host), tinted(TONES[word(host.state)], word(host.state)), host.schedulable ? "yes" : "no",
    word(host.agentState).replace("unspecified", "none"), drainOf(host), barsOf(host),
  ]);
  const more = hosts.length > ROWS ? [note(`${ROWS} of ${number(hosts.length)}. Type part of a name to see others.`)] : [];
  show("hosts", rows.length ? table(["Host", "State", "Takes tasks", "Agent", "Drain", "Why barred"], rows) : note(filter ? "No host matches." : "No hosts yet."), ...more);
}
