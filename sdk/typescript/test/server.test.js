// Against the real server that SEALBOX_URL, SEALBOX_TOKEN and SEALBOX_PUBLIC_KEY name.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import fs from "node:fs/promises";
import { test } from "node:test";

import { checkChain, Client, outputs, verify } from "@sealbox/sdk";

const client = new Client({ subject: "zoë" });
const name = "a b/100% é?#.txt";
const sleep = "import time; time.sleep(600)";

async function all(items) {
  const found = [];
  for await (const item of items) found.push(item);
  return found;
}

test("install", async () => {
  const sandbox = await client.createSandbox({ network: { allow: ["@pypi"] } });
  const limits = { timeout_seconds: 300 };
  await assert.rejects(sandbox.install("crumb", { manager: "npm" }), { name: "InstallError", message: /@npm/ });
  await assert.rejects(sandbox.install(["crumb", "absent"], { limits }), { name: "InstallError", message: /found for absent/ });
  await sandbox.install("crumb>=1", { limits });
  assert.equal((await sandbox.run("import crumb; print(crumb.N)")).stdout, "11\n");
  await sandbox.delete();
});

test("a network", async () => {
  const code = "import urllib.request as u\nu.urlopen('http://echo.test').read()\nu.urlopen('http://other.test')";
  const network = { allow: ["echo.test"] };
  const result = await client.run(code, { network, nonce: "n" });
  assert.deepEqual(result.network.map(({ host, allowed }) => [host, allowed]), [["echo.test", true], ["other.test", false]]);
  const request = { code, nonce: "n", network: { allow: ["a.test"] } };
  await assert.rejects(verify(result.json, process.env.SEALBOX_PUBLIC_KEY, { request }), { field: "network" });
  const sandbox = await client.createSandbox({ state: "memory", network });
  assert.equal((await sandbox.exec(["python3", "-c", code])).network[0].port, 80);
  await sandbox.delete();
});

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

test("settings of a sandbox", async () => {
  const metadata = { "job id": "7&8" };
  const [plain, sandbox] = [await client.createSandbox(), await client.createSandbox({ env: { A: "é" }, metadata })];
  assert.deepEqual((await all(client.sandboxes({ metadata }))).map((info) => [info.id, info.metadata]), [[sandbox.id, metadata]]);
  const result = await sandbox.run("echo $A $PWD; mkfifo /workspace/pipe", { language: "bash", cwd: "/tmp" });
  assert.deepEqual([result.stdout, result.not_kept.map((lost) => lost.path)], ["é /tmp\n", ["pipe"]]);
  assert.equal((await client.sandbox(sandbox.id).run("1")).status, "ok");
  await assert.rejects(verify(result.json, process.env.SEALBOX_PUBLIC_KEY, { sandboxEnv: {} }), { field: "sandbox_env" });

  // A proxy that changes the request on its way is found out.
  const changing = (from, to) => new Client({ fetch: (url, init) => fetch(url, { ...init, body: init.body?.replace(from, to) }) });
  await assert.rejects(changing('"/tmp"', '"."').run("1", { cwd: "/tmp" }), { field: "cwd" });
  const changed = await changing("mine", "theirs").createSandbox({ env: { A: "mine" } });
  await assert.rejects(changed.run("1"), { field: "sandbox_env" });
  await Promise.all([plain, sandbox, changed].map((made) => made.delete()));
});

test("saved variables", async () => {
  const [sandbox, notebook] = [await client.createSandbox({ state: "variables" }), await client.createSandbox({ state: "memory" })];
  const [first, second] = [await sandbox.run("x = 1; numbers = (n for n in [])"), await sandbox.run("x")];
  assert.deepEqual([first.variables_lost.map((lost) => lost.name), first.inherited, second.inherited], [["numbers"], undefined, true]);
  const check = (json) => verify(json, process.env.SEALBOX_PUBLIC_KEY, { selfContained: true });
  await check(first.json);
  for (const result of [second, await notebook.run("1")]) await assert.rejects(check(result.json), { field: "self_contained" });
  await assert.rejects(check(JSON.stringify({ ...JSON.parse(second.json), inherited: undefined })), { field: "inherited" });
  await Promise.all([sandbox.delete(), notebook.delete()]);
});

test("pause, fork and snapshot", async () => {
  const [parent, metadata] = [await client.createSandbox({ state: "memory", env: { A: "a" } }), { step: "1" }];
  const before = await parent.run("x = 1");
  assert.deepEqual([(await parent.pause()).status, (await parent.resume()).status], ["paused", "running"]);
  const [forks, { id }] = [await parent.fork(2), await parent.snapshot({ metadata, ttlSeconds: 600 })];
  const after = await parent.run("x = 2");
  await parent.delete();
  for (const copy of [forks[0], forks[1], await client.createSandbox({ snapshot: id, env: { B: "b" } })]) {
    const result = await copy.run("x");
    const history = await client.history(result.receipt);
    assert.deepEqual([result.value["text/plain"], result.restored, history[0].id, history.at(-2).kind], ["1", true, before.receipt.id, "forked"]);
    assert.throws(() => checkChain([after.receipt, ...history.slice(-2)]), { field: "chain" });
    await copy.delete();
  }
  assert.deepEqual(await all(client.snapshots({ metadata })), [await client.snapshot(id)]);
  await client.deleteSnapshot(id);
  assert.deepEqual(await all(client.snapshots()), []);
});

test("outputs", async () => {
  const result = await client.run("print('a', flush=True); display(1); print('b')");
  assert.deepEqual([...outputs(result)].map((output) => output.text ?? output.display), ["a\n", { "text/plain": "1" }, "b\n"]);
  const split = { stdout: "aéb", stderr: "", displays: [{}], order: [{ type: "stdout", bytes: 2 }, { type: "display" }] };
  assert.deepEqual([...outputs(split)].map((output) => output.text), ["a", undefined, "éb"]);
});

test("paths and local files", async () => {
  const [sandbox, local, odd] = [await client.createSandbox(), new URL("local", import.meta.url), Buffer.from("/tmp/d/\xff", "latin1")];
  await fs.writeFile(local, "#!/bin/sh\necho é\n", { mode: 0o600 });
  await sandbox.write("/tmp/d/tool", "old", { mode: 0o750 });
  await sandbox.write("/tmp/d/tool", local);
  const file = await fs.open(local, "a+");
  await sandbox.write(odd, file);
  assert.equal((await sandbox.run("/tmp/d/tool; cat /tmp/b", { language: "bash", files: { "//tmp/b": "b" } })).stdout, "é\nb");
  const listed = (await all(sandbox.files({ path: "/tmp/d", all: true }))).map((entry) => `${entry.path} ${entry.mode}`);
  assert.deepEqual(listed, ["/tmp/d/tool 750", "/tmp/d/%FF 644"]);

  await sandbox.download(odd, file);
  await file.close();
  assert.equal(await fs.readFile(local, "utf8"), "#!/bin/sh\necho é\n".repeat(2));
  await sandbox.download("/tmp/b", local);
  await assert.rejects(sandbox.download("absent", local), { code: "not_found" });
  assert.deepEqual([await fs.readFile(local, "utf8"), (await fs.stat(local)).mode & 0o777], ["b", 0o600]);
  await fs.rm(local);
  await assert.rejects(sandbox.write("a", local), { code: "ENOENT" });
  await assert.rejects(sandbox.write("a", "", { mode: 755 }), /0o755/);
  await assert.rejects(sandbox.downloadDir("odd", "/tmp/d"), /is not UTF-8/);
  await sandbox.delete();
});

test("receipts, activity and usage", async () => {
  const reports = new Client({ subject: "reports" });
  const sandbox = await reports.createSandbox();
  const made = [(await reports.run("1")).receipt.id, (await sandbox.run("2")).receipt.id];
  assert.deepEqual((await all(reports.receipts({ since: new Date(0) }))).map(({ id }) => id), made);
  assert.deepEqual(await all(reports.receipts({ until: new Date(0) })), []);
  assert.deepEqual((await reports.activity()).activity.map(({ id }) => id), [sandbox.id]);
  assert.equal((await reports.usage()).usage[0].calls, 2);
  await sandbox.delete();
});

test("errors", async () => {
  await assert.rejects(new Client({ token: "wrong" }).environments(), { code: "unauthenticated" });
  await assert.rejects(client.run("1", { timeout: 1 }), /no option "timeout"/);
});
