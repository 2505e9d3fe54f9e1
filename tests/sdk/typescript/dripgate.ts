import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import type { TestContext } from "node:test";

export const BINARY = resolve(process.env.DRIPGATE_BIN ?? "../../../target/debug/dripgate");
const FREE_PORTS = ["--listen", "127.0.0.1:0", "--status-listen", "127.0.0.1:0"];

// The SDK must not find this machine's credentials or proxies.
process.env = { HOME: tmpdir() };

/** Runs the real binary until the test ends, and returns its URL. */
export async function dripgate(t: TestContext, command: string, config: string): Promise<string> {
  const cwd = await mkdtemp(join(tmpdir(), "dripgate-"));
  await writeFile(join(cwd, "dripgate.toml"), config);
  const args = [command, "--config", "dripgate.toml", ...FREE_PORTS];
  const child = spawn(BINARY, args, { cwd, env: {}, stdio: ["ignore", "pipe", "inherit"] });
  const exited = once(child, "exit");
  t.after(async () => {
    child.kill("SIGKILL");
    await exited;
    await rm(cwd, { recursive: true });
  });
  for await (const line of createInterface(child.stdout)) {
    return line.split(" ")[2];
  }
  assert.fail(`dripgate ${command} did not start`);
}
