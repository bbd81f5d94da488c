import { cluster } from "./api.js";
import { byId, name, note, show, table, tinted, visible } from "./dom.js";

// showServers needs no leader. It returns what is wrong with the cluster.
export async function showServers() {
  const status = await cluster("GetStatus");
  const troubles = status.leader ? status.alarms : [`No leader: ${status.problem}`];
  byId("cluster").textContent = visible(`cluster ${status.clusterId || "not formed"} · ${status.leader ? `leader ${status.leader}` : "no leader"}`);

  const list = status.leader ? await cluster("ListMembers").catch(() => null) : null;
  const members = list?.members ?? status.members.map((m) => ({ ...m, version: "", healthy: m.alive, problem: m.alive ? "alive" : "not heard from" }));
  const rows = members.toSorted((a, b) => a.address.localeCompare(b.address)).map((m) => [
    name(m.address),
    name(m.id),
    m.leader ? "leader" : m.voter ? "voter" : "non-voter",
    name(m.version),
    tinted(m.healthy ? "good" : "bad", name(m.problem || "healthy")),
  ]);
  const summary = list ? `Further failures that the cluster outlasts: ${list.failureTolerance}.` : "This is one server's own view.";
  show("servers", table(["Address", "Id", "Role", "Version", "Health"], rows), note(summary));
  return troubles;
}
