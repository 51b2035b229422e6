// Against the real server that SEALBOX_URL, SEALBOX_TOKEN and SEALBOX_PUBLIC_KEY name.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";

import { Client } from "@sealbox/sdk";

const client = new Client({ subject: "zoë" });
const name = "a b/100% é?#.txt";
const sleep = "import time; time.sleep(600)";

test("a one-shot", async () => {
  const [parts, displays] = [[], []];
  const code = `import os, sys
sys.stdout.buffer.write(sys.stdin.buffer.read())
open("out", "wb").write(open("d/in", "rb").read())
display(os.environ["A"])
sys.argv[1:]`;
  const result = await client.run(code, {
    stdin: Uint8Array.of(0x61, 0xff),
    files: { "./d/in": Buffer.of(0xfe), empty: "" },
    env: { A: "é" },
    args: ["-v"],
    limits: { timeout_seconds: 20.5 },
    onStdout: (text) => parts.push(text),
    onDisplay: (display) => displays.push(display),
  });
  assert.deepEqual([result.stdout_base64, parts.join(""), result.value["text/plain"]], ["Yf8=", "a\ufffd", "['-v']"]);
  assert.deepEqual(result.files.map((file) => [file.path, ...file.content]), [["out", 0xfe]]);
  assert.deepEqual(displays, result.displays);
  assert.equal(result.receipt.requested.subject, "zoë");
  assert.deepEqual(await client.executionReceipt(result.id), result.receipt);
});

test("what the code does is a status", async () => {
  assert.equal((await client.run("{}['a']")).error.name, "KeyError");
  assert.equal((await client.run(sleep, { limits: { timeout_seconds: 0.1 } })).status, "timeout");
  assert.equal((await client.run(sleep, { onStarted: (id) => client.cancel(id) })).status, "cancelled");
});

test("many at once, and a repeat", async () => {
  const numbers = [...Array(20).keys()];
  const results = await Promise.all(numbers.map((n) => client.run(`print(${n})`)));
  assert.deepEqual(results.map((result) => Number(result.stdout)), numbers);
  const once = { idempotencyKey: randomUUID() };
  assert.equal((await client.run("1", once)).id, (await client.run("1", once)).id);
});

test("a sandbox, and aborting", async () => {
  const sandbox = await client.createSandbox({ ttlSeconds: 900 });
  await sandbox.write(name, new Blob(["3"]).stream());
  const abort = new AbortController();
  const endless = sandbox.run(sleep, { limits: { timeout_seconds: 600 }, signal: abort.signal, onStarted: () => abort.abort() });
  await assert.rejects(endless, { name: "AbortError" });
  const result = await sandbox.run(`print(int(open("${name}").read()) + 1, file=open("out", "w"))`);
  const history = await client.history(result.receipt);
  assert.deepEqual(history.map((receipt) => receipt.observed.status ?? receipt.kind), ["file_change", "cancelled", "ok"]);
  assert.equal(Buffer.from(await sandbox.read("out")).toString(), "4\n");
  await sandbox.remove("out");
  assert.equal((await sandbox.files().next()).value.path, name);
  assert.ok((await sandbox.info()).expires_at < (await sandbox.setTtl(20000)).expires_at);
  assert.equal((await client.sandboxes().next()).value.id, sandbox.id);
  await assert.rejects(sandbox.read("../../keys"), TypeError);
  await sandbox.delete();
  await assert.rejects(sandbox.run("1"), { code: "not_found" });
});

test("errors", async () => {
  await assert.rejects(new Client({ token: "wrong" }).environments(), { code: "unauthenticated" });
  await assert.rejects(client.run("1", { timeout: 1 }), /no option "timeout"/);
});
