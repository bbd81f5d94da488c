// Three secured servers on loopback addresses of their own, and the other processes of the browser's test.

import { execFileSync, spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { request } from "node:https";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { json } from "node:stream/consumers";

export const kill = async (child) => child.exitCode === null && child.signalCode === null && child.kill("SIGKILL") && once(child, "exit");

// On a busy machine, a leader may be missing for a moment, or find no healthy voter to hand over to.
async function withRetries(ask) {
  for (let tries = 1; ; tries++) {
    const reply = await ask();
    if (!reply.code) {
      return reply;
    } else if (!["unavailable", "failed_precondition"].includes(reply.code) || tries === 20) {
      throw new Error(reply.message);
    }
  }
}

export async function startServers() {
  const dir = mkdtempSync(join(tmpdir(), "gavel-console-"));
  const binary = join(dir, "gavel");
  execFileSync("go", ["build", "-buildvcs=false", "-o", binary, "../../cmd/gavel"], { cwd: import.meta.dirname });
  const subnet = `127.${randomInt(1, 255)}.${randomInt(256)}`;
  const addresses = [1, 2, 3].map((n) => `${subnet}.${n}:7600`);
  const gavel = (...args) => execFileSync(binary, args, { cwd: dir });
  const read = (path) => readFileSync(join(dir, "keys", path), "utf8").trim();
  const children = [];
  const start = (args, stdout = "ignore") => {
    children.push(spawn(binary, args, { cwd: dir, stdio: ["ignore", stdout, "ignore"] }));
    return children.at(-1);
  };

  gavel("credentials", "init", "keys", ...addresses);
  for (const role of ["read", "agent"]) {
    gavel("credentials", "token", "--authority", "keys/authority", "--out", `keys/${role}`, "--role", role);
  }
  const [asMember, asAdmin] = [["--join", addresses.join()], ["--servers", addresses.join(), "--credentials", "keys/admin"]];
  const post = (method, body) => withRetries(async () => {
    const headers = { "Content-Type": "application/json", Authorization: `Bearer ${read("admin/token")}` };
    const sent = request(`https://${addresses[0]}/gavel.v1.${method}`, { method: "POST", headers, ca: read("admin/ca.crt") });
    const [response] = await once(sent.end(JSON.stringify(body)), "response");
    return json(response);
  });
  const servers = {
    dir,
    addresses,
    processes: addresses.map((address, i) =>
      start(["server", "--data-dir", `data${i}`, "--bind", address, "--expect", "3", "--credentials", "keys/server", ...asMember])),
    tokenOf: (role) => read(`${role}/token`),
    startAgent: (host, ...flags) => start(["agent", "--host", host, "--credentials", "keys/agent", ...asMember, ...flags]),
    call: (method, body) => post(`CoordinatorService/${method}`, body),

    // run gives the exit status of "gavel run".
    run: async (...args) => (await once(start(["run", ...asAdmin, ...args]), "exit"))[0],

    async makeFirstFollow() {
      await post("ClusterService/TransferLeader", { fromId: (await post("ClusterService/GetStatus", {})).id });
    },

    // startDev starts a new cluster, always at the same address.
    async startDev() {
      const address = `${subnet}.4:7600`;
      const child = start(["dev", "--bind", address, "--data-dir", mkdtempSync(join(dir, "dev"))], "pipe");
      await once(child.stdout, "readable");
      const call = (method, body) => withRetries(async () => {
        const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
        return (await fetch(`http://${address}/gavel.v1.CoordinatorService/${method}`, options)).json();
      });
      return { address, child, call };
    },

    async stop() {
      await Promise.all(children.map(kill));
      rmSync(dir, { recursive: true });
    },
  };
  try {
    gavel("member", "list", "--wait-voters", "3", "--wait-timeout", "1m", ...asAdmin);
    await servers.makeFirstFollow();
  } catch (error) {
    await servers.stop();
    throw error;
  }
  return servers;
}
