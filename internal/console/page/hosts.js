// The list of hosts.

import { allPages, coordinator, refusalOf } from "./api.js";
import { byName, line, name, note, number, show, table, word } from "./dom.js";
import { agentOf, barsOf, deadlineOf, isDraining, stateOf } from "./host.js";
import { filterOf, hostLink, jobLink } from "./place.js";

const ROWS = 100;
const JOBS_IN_ROW = 10;
const DRAINS_PER_REFRESH = 10;

let known = {};

// catchUp asks only for the hosts that have changed, since there may be many thousands. It starts over if the cluster was
// replaced, since a revision means nothing to another cluster.
async function catchUp(clusterId) {
  const pages = await allPages("ListHosts", { afterRevision: clusterId === known.clusterId ? known.revision : "0", ownWaitOnly: true });
  const hosts = pages[0].complete ? new Map() : known.hosts;
  for (const host of pages.flatMap((page) => page.hosts)) {
    const before = hosts.get(host.host);
    hosts.set(host.host, { ...host, waitingFor: before?.drainId === host.drainId ? before.waitingFor : [], waitsListedAt: 0 });
  }
  known = { clusterId, revision: pages[0].revision, hosts };
}

// The list of jobs that a drain waits for can be long, and changes without a new revision. So each refresh fetches it for
// only a few drains, in turn.
async function listWaits(shown) {
  const stalest = shown.filter(isDraining).sort((a, b) => a.waitsListedAt - b.waitsListedAt).slice(0, DRAINS_PER_REFRESH);
  if (stalest.length > 0) {
    for (const { host, waitingFor } of (await coordinator("ListHosts", { hosts: stalest.map((h) => h.host) })).hosts) {
      Object.assign(known.hosts.get(host), { waitingFor, waitsListedAt: performance.now() });
    }
  }
}

function drainOf(host) {
  if (!isDraining(host)) {
    return "";
  }
  const jobs = host.waitingFor.slice(0, JOBS_IN_ROW).flatMap((wait, i) => [i ? ", " : "waits for ", jobLink(wait.job)]);
  return [deadlineOf(host), line(...jobs, ...(host.waitingFor.length > JOBS_IN_ROW ? [" ", hostLink(host.host, "and more")] : []))];
}

// urgency puts first what an operator is most likely to look for.
const urgency = (host) => ({ decommissioning: 0, lost: 2, decommissioned: 4 })[word(host.state)] ?? (host.exclusions.length ? 1 : 3);

const rowOf = (host) => ({
  key: host.host,
  cells: [hostLink(host.host), stateOf(host), host.schedulable ? "yes" : "no", agentOf(host), drainOf(host), barsOf(host)],
});

export async function showHosts(clusterId) {
  const filter = filterOf("hosts").toLowerCase();
  try {
    await catchUp(clusterId);
    const hosts = [...known.hosts.values()].filter((host) => [host.host, ...host.aliases].some((text) => text.includes(filter)));
    const shown = hosts.sort((a, b) => urgency(a) - urgency(b) || byName(a.host, b.host)).slice(0, ROWS);
    await listWaits(shown);
    show("hosts",
      shown.length ? table(["Host", "State", "Takes tasks", "Agent", "Drain", "Why blacklisted"], shown.map(rowOf)) : note(filter ? "No host matches." : "No hosts yet."),
      ...(hosts.length > ROWS ? [note(`${ROWS} of ${number(hosts.length)}. Use the filter to see others.`)] : []));
  } catch (error) {
    show("hosts", note(name(refusalOf(error))));
  }
}
