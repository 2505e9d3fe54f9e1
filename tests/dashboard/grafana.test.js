import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";

test("every Grafana query is valid PromQL", (t) => {
  const file = new URL("../../deploy/grafana/dashboard.json", import.meta.url);
  const queries = JSON.parse(readFileSync(file)).panels.flatMap((panel) => panel.targets);
  const rules = queries.map(({ expr }, index) => ({
    record: `query_${index}`,
    expr: expr.replaceAll("$__rate_interval", "1m"),
  }));
  const dir = mkdtempSync(join(tmpdir(), "dripgate-"));
  t.after(() => rmSync(dir, { recursive: true }));
  writeFileSync(join(dir, "rules.json"), JSON.stringify({ groups: [{ name: "grafana", rules }] }));
  const verdict = execFileSync("promtool", ["check", "rules", "rules.json"], { cwd: dir });
  assert.match(String(verdict), new RegExp(`${rules.length} rules found`));
});
