// The servers, and what is wrong with the cluster.

import { cluster } from "./api.js";
import { byId, byName, name, note, show, table, tinted, visible } from "./dom.js";
import { zone } from "./time.js";

function showMembers(members, summary) {
  const rows = members.toSorted((a, b) => byName(a.address, b.address)).map((m) => ({
    key: m.id,
    cells: [
      name(m.address), name(m.id), m.leader ? "leader" : m.voter ? "voter" : "non-voter", m.version ? name(m.version) : "",
      tinted(m.healthy ? "good" : "bad", name(m.problem || "healthy")),
    ],
  }));
  show("servers", table(["Address", "Id", "Role", "Version", "Health"], rows), note(summary));
}

// showServers works without a leader. Only the leader knows the alarms and the members' health, so it is asked if there is one.
export async function showServers() {
  const { clusterId, leader, problem, members } = await cluster("GetStatus");
  byId("cluster").textContent = visible(`cluster ${clusterId || "not formed"} · ${leader ? `leader ${leader}` : "no leader"} · times in ${zone()}`);

  const list = leader && (await cluster("ListMembers").catch((error) => (error.code === "unavailable" ? null : Promise.reject(error))));
  if (!list) {
    showMembers(members.map((m) => ({ ...m, healthy: m.alive, problem: m.alive ? "alive" : "not heard from" })), "This is one server's own view.");
    return { leaderAnswers: false, troubles: [leader ? `The leader at ${leader} does not answer.` : `No leader: ${problem}`] };
  }
  const tolerance = `Further failures that the cluster can survive: ${list.failureTolerance}.`;
  showMembers(list.members, tolerance);
  const unhealthy = list.members.filter((m) => !m.healthy).map((m) => `Server ${m.address || m.id}: ${m.problem}.`);
  return { leaderAnswers: true, clusterId, troubles: [...list.alarms, ...(unhealthy.length ? [[...unhealthy, tolerance].join(" ")] : [])] };
}
