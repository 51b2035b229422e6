import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { mkdtempSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

export const { TEST_URL: url, TEST_BINARY: binary, TEST_KEY: key, TEST_PYTHON: python } = process.env;
export const tokens = JSON.parse(process.env.TEST_TOKENS);

export const folder = () => mkdtempSync(join(tmpdir(), "test-"));

/** Returns the predicate of a reply's receipt, which `sealbox verify` must accept. */
export function verified(reply, keyFile = key) {
  const file = join(folder(), "reply.json");
  writeFileSync(file, JSON.stringify(reply));
  const run = spawnSync(binary, ["verify", file, "--key", keyFile], { encoding: "utf8" });
  assert.equal(run.status, 0, run.stderr);
  const envelope = reply.receipt ?? reply._meta["dev.sealbox/receipt"];
  return JSON.parse(Buffer.from(envelope.payload, "base64")).predicate;
}

export async function eventually(check) {
  for (const deadline = Date.now() + 60_000; !(await check()); await sleep(20)) {
    assert.ok(Date.now() < deadline, `never: ${check}`);
  }
}

export const isPNG = (base64) => Buffer.from(base64, "base64").subarray(1, 4).toString() === "PNG";
export const plot = "import matplotlib.pyplot as plt\nplt.plot([1, 3, 2])\nplt.show()";
