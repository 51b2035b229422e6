// Processes, ports and watching, against the real server.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { after, test } from "node:test";

import { Client, verifyProcess } from "@sealbox/sdk";

let requests = 0;
const client = new Client({ subject: "zoë", fetch: (...request) => (requests++, fetch(...request)) });
const box = await client.createSandbox({ state: "memory", env: { A: "own" }, limits: { output_bytes: 100_000 } });
after(() => box.delete());

async function read(logs, until) {
  let seen = "";
  for await (const { text } of logs) if ((seen += text).includes(until)) break;
  return seen;
}

test("exec", async () => {
  assert.equal((await box.exec(["printf", "[%s]", "$A", "", "é"])).stdout, "[$A][][é]");
  for (const start of ["", "sleep 0.2; "]) {
    const parts = [];
    const line = String.raw`${start}echo $A $B $PWD; printf '\xff\xc3' >&2; exit 3`;
    const result = await box.exec(line, { cwd: "/tmp", env: { B: "given" }, onStderr: (text) => parts.push(text) });
    assert.deepEqual([result.exit_code, result.stdout, [...result.stderrBytes], parts.join("")], [3, "own given /tmp\n", [0xff, 0xc3], "\ufffd\ufffd"]);
    assert.deepEqual((await verifyProcess(result.json, process.env.SEALBOX_PUBLIC_KEY)).receipt, result.receipt);
  }
  assert.equal((await box.exec("sleep 600", { timeoutSeconds: 0.05 })).status, "timeout");
  await assert.rejects(box.exec("true", { timeout: 1 }), /no option "timeout"/);
  // On a busy machine even this one may be slow.
  for (let tries = 0; tries < 50 && requests !== 1; tries++) await ((requests = 0), box.exec(["true"]));
  assert.equal(requests, 1);
});

test("more than the server holds", async () => {
  const stdin = randomBytes(3 << 20);
  const result = await box.exec("tee >(cat >&2)", { stdin });
  assert.ok(stdin.equals(result.stdoutBytes) && stdin.equals(result.stderrBytes));
  assert.equal((await box.exec(["true"], { stdin })).exit_code, 0);
  await assert.rejects(read(box.process(result.id).logs()), /no longer held/);
  const held = [];
  for await (const log of box.process(result.id).logs({ stream: "stdout", offset: "held" })) held.push(log);
  assert.deepEqual([Buffer.concat(held.map((log) => log.data)), held.at(-1).end], [stdin.subarray(-100_000), stdin.length]);
});

test("a process and a terminal", async () => {
  const p = await box.start("trap 'exit 5' TERM; cat; sleep 600 & wait");
  await p.send("héllo\n", { close: true });
  await read(p.logs(), "héllo\n");
  await assert.rejects(p.wait({ signal: AbortSignal.timeout(10) }), { name: "TimeoutError" });
  const again = box.process((await box.processes()).at(-1).id);
  assert.equal(await read(again.logs({ stream: "stdout", offset: 3, follow: false })), "llo\n");
  await again.signal("TERM");
  assert.deepEqual([(await p.wait()).exit_code, (await again.wait()).exit_code], [5, 5]);

  const shell = await box.start("stty size; read; stty size; sleep 600", { terminal: { cols: 90, rows: 20 } });
  await read(shell.logs(), "20 90\r\n");
  await shell.resize(132, 43);
  await shell.send("\r");
  await read(shell.logs(), "43 132\r\n");
  await shell.kill();
  assert.equal((await shell.wait()).signal, 9);
});

test("an abort kills, during the start or later", async () => {
  for (const early of [true, false]) {
    const stop = new AbortController();
    const running = box.exec(`echo ${early}; sleep 600`, { signal: stop.signal, onStdout: () => stop.abort() });
    if (early) stop.abort();
    await assert.rejects(running, { name: "AbortError" });
    const { command, status } = (await box.processes()).at(-1);
    assert.deepEqual([command, status], [`echo ${early}; sleep 600`, "killed"]);
  }
});

test("ports and watching", async (t) => {
  const changes = await box.watch(undefined, { recursive: true });
  await box.exec("mkdir d; echo [1] >'d/a b.json'");
  assert.deepEqual((await changes.next()).value, { type: "create", path: "d" });
  await changes.return();

  await assert.rejects(box.waitForPort(3000, { timeoutSeconds: 0 }), { name: "TimeoutError" });
  await box.start("python3 -m http.server 3000 --bind 127.0.0.1");
  await box.waitForPort(3000);
  assert.deepEqual(await (await box.fetch(3000, "/d/a b.json?x=..")).json(), [1]);
  assert.equal((await box.fetch(3000, "/d")).status, 301);
  for (const path of ["../../files", "/%2e%2e/", "..\\x", ".\t./x"]) await assert.rejects(box.fetch(3000, path), /leads out/);
  const warn = t.mock.method(console, "warn", () => undefined);
  assert.deepEqual([await box.url(3000), warn.mock.callCount()], [box.portUrl(3000), 1]);
});
