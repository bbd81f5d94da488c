// Three secured servers on a loopback address of their own, for the browser's test.

import { execFileSync, spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { request } from "node:https";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { json } from "node:stream/consumers";

export async function startServers() {
  const dir = mkdtempSync(join(tmpdir(), "gavel-console-"));
  const binary = join(dir, "gavel");
  execFileSync("go", ["build", "-buildvcs=false", "-o", binary, "../../cmd/gavel"], { cwd: import.meta.dirname });
  const subnet = `127.${randomInt(1, 255)}.${randomInt(256)}`;
  const addresses = [1, 2, 3].map((n) => `${subnet}.${n}:7600`);
  const gavel = (...args) => execFileSync(binary, args, { cwd: dir });
  const start = (...args) => spawn(binary, [...args, "--join", addresses.join()], { cwd: dir, stdio: "ignore" });
  const read = (path) => readFileSync(join(dir, "keys", path), "utf8").trim();

  gavel("credentials", "init", "keys", ...addresses);
  for (const role of ["read", "agent"]) {
    gavel("credentials", "token", "--authority", "keys/authority", "--out", `keys/${role}`, "--role", role);
  }
  const processes = addresses.map((address, i) => start("server", "--data-dir", `data${i}`, "--bind", address, "--expect", "3", "--credentials", "keys/server"));
  const kill = async (child) => child.exitCode === null && child.signalCode === null && child.kill("SIGKILL") && once(child, "exit");
  const servers = {
    addresses,
    tokenOf: (role) => read(`${role}/token`),
    startAgent: (host) => processes.push(start("agent", "--host", host, "--credentials", "keys/agent")),
    kill: (i) => kill(processes[i]),

    async call(method, body) {
      const headers = { "Content-Type": "application/json", Authorization: `Bearer ${read("admin/token")}` };
      for (let tries = 1; ; tries++) {
        const sent = request(`https://${addresses[0]}/gavel.v1.CoordinatorService/${method}`, { method: "POST", headers, ca: read("admin/ca.crt") });
        const [response] = await once(sent.end(JSON.stringify(body)), "response");
        const reply = await json(response);
        if (!reply.code) {
          return reply;
        } else if (reply.code !== "unavailable" || tries === 20) {
          throw new Error(reply.message);
        }
      }
    },

    async stop() {
      await Promise.all(processes.map(kill));
      rmSync(dir, { recursive: true });
    },
  };
  try {
    gavel("member", "list", "--wait-voters", "3", "--wait-timeout", "1m", "--servers", addresses.join(), "--credentials", "keys/admin");
  } catch (error) {
    await servers.stop();
    throw error;
  }
  return servers;
}
