import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";

import { eventually, tokens, url } from "./common.js";

const { Sandbox, NotFoundError } = await import(process.env.TEST_PACKAGE);
const isNew = !process.env.TEST_PACKAGE.endsWith("old");

async function open(t, ...args) {
  const sandbox = await Sandbox.create(...args);
  t.after(() => sandbox.kill());
  return sandbox;
}

const day = 24 * 3600_000;
const background = { background: true, timeoutMs: 0 };
const stateOf = async (sandbox) => (await sandbox.getInfo()).state;
const timeLeft = async (sandbox) => (await sandbox.getInfo()).endAt - Date.now();

/** Returns a cell's value, or the name of its error. */
async function value(sandbox, code, options) {
  const { text, error } = await sandbox.runCode(code, options);
  return error?.name ?? text;
}

async function all(pages) {
  const items = [];
  while (pages.hasNext) items.push(...(await pages.nextItems()));
  return items;
}

test("a pause keeps variables, files and commands", async (t) => {
  const metadata = { test: randomUUID() };
  const [sandbox, other] = [await open(t, { metadata, envs: { A: "a" } }), await open(t, { metadata })];
  await sandbox.runCode("numbers = (n for n in range(3))"); // no save could keep this
  const waiter = await sandbox.commands.run("until [ -e go ]; do sleep 0.02; done; echo $$ $A", background);
  await waiter.disconnect();

  assert.deepEqual([await sandbox.pause(), await sandbox.pause(), await stateOf(sandbox), await sandbox.isRunning()], [true, false, "paused", false]);
  assert.ok((await timeLeft(sandbox)) > 13 * day);
  const listed = async (state) => (await all(Sandbox.list({ query: { metadata, state }, limit: 1 }))).map((s) => s.sandboxId);
  assert.deepEqual([await listed(["paused"]), await listed(["running"])], [[sandbox.sandboxId], [other.sandboxId]]);
  assert.deepEqual(await listed(["running", "paused"]), [other.sandboxId, sandbox.sandboxId]);
  await assert.rejects(sandbox.files.write("go", ""), /paused/);
  await assert.rejects(sandbox.runCode("1"));
  await assert.rejects(sandbox.setTimeout(1000), /paused/);
  assert.equal(await stateOf(sandbox), "paused");

  await sandbox.connect({ timeoutMs: 600_000 });
  assert.ok((await sandbox.isRunning()) && (await timeLeft(sandbox)) <= 600_000);
  assert.deepEqual((await sandbox.commands.list()).map((p) => p.pid), [waiter.pid]);
  const again = await sandbox.commands.connect(waiter.pid);
  await sandbox.files.write("go", "");
  assert.equal((await again.wait()).stdout, `${waiter.pid} a\n`);
  const next = await sandbox.runCode("next(numbers)");
  assert.deepEqual([next.text, next.logs.stderr], ["0", []]);

  await sandbox.pause();
  await sandbox.kill();
  await assert.rejects(sandbox.pause(), NotFoundError);
});

test("a pause without memory keeps files, and no old handle reaches a new command", async (t) => {
  const sandbox = await open(t);
  const restarts = [() => sandbox.pause({ keepMemory: false }).then(() => sandbox.connect())];
  if (isNew) restarts.push(() => sandbox.pause().then(() => sandbox.connect({ onResume: "reboot" })));
  const pids = [];
  for (const restart of restarts) {
    await sandbox.runCode("x = open('kept', 'w').write('1')");
    const old = await sandbox.commands.run("sleep 600", background);
    await old.disconnect();
    await restart();
    assert.equal(await value(sandbox, "x"), "NameError");
    assert.equal(await sandbox.files.read("kept"), "1");
    const fresh = await sandbox.commands.run("sleep 600", background);
    await fresh.disconnect();
    assert.deepEqual([await old.kill(), await fresh.kill()], [false, true]);
    pids.push(old.pid, fresh.pid);
  }
  assert.equal(new Set(pids).size, pids.length);
});

test("a sandbox pauses itself, and traffic may wake it", async (t) => {
  const [waits, wakes] = [await open(t, { lifecycle: { onTimeout: "pause" } }), await open(t, { lifecycle: { onTimeout: "pause", autoResume: true } })];
  const forgets = await open(t, { lifecycle: { onTimeout: { action: "pause", keepMemory: false } } });
  assert.deepEqual((await wakes.getInfo()).lifecycle, { onTimeout: "pause", autoResume: true });
  assert.ok((await timeLeft(wakes)) <= 300_000);
  for (const sandbox of [waits, wakes, forgets]) {
    await sandbox.runCode("x = 42");
    await sandbox.setTimeout(1000);
  }
  for (const sandbox of [waits, wakes, forgets]) await eventually(async () => !(await sandbox.isRunning()));
  assert.deepEqual([await stateOf(waits), await stateOf(wakes), await value(wakes, "x"), await stateOf(wakes)], ["paused", "paused", "42", "running"]);
  assert.ok((await timeLeft(wakes)) > 200_000 && (await timeLeft(wakes)) <= 300_000);
  await assert.rejects(waits.runCode("x"));
  assert.ok((await timeLeft(waits)) > 13 * day);
  assert.deepEqual([await value(await waits.connect(), "x"), await value(await forgets.connect(), "x")], ["42", "NameError"]);

  await wakes.pause({ keepMemory: false });
  await assert.rejects(wakes.files.read("a"), /paused/);
  await assert.rejects(waits.setTimeout(14 * day), /timeout must be from 0 to 604800/);
});

test("snapshots", async (t) => {
  const [sandbox, name] = [await open(t, { envs: { A: "a" } }), `base-${randomUUID()}`];
  await sandbox.runCode("import os\nx = [1]\nopen('f', 'w').write('1')");
  const [plain, named] = [await sandbox.createSnapshot(), await sandbox.createSnapshot({ name })];
  assert.deepEqual([named.snapshotId, named.names], [`sealbox/${name}:default`, [`sealbox/${name}:default`]]);
  await sandbox.runCode("x.append(2)");
  assert.deepEqual(await sandbox.createSnapshot({ name }), named);
  await (await open(t)).createSnapshot();
  assert.deepEqual(await all(sandbox.listSnapshots({ limit: 1 })), [named, plain]);
  assert.deepEqual(await all(Sandbox.listSnapshots({ name })), [named]);
  await assert.rejects(sandbox.createSnapshot({ name: "a b" }), /is not NAME/);
  if (isNew) {
    const cold = await open(t, (await sandbox.createSnapshot({ mode: "filesystem" })).snapshotId);
    assert.deepEqual([await value(cold, "x"), await cold.files.read("f"), await value(sandbox, "x")], ["NameError", "1", "[1, 2]"]);
  }
  await sandbox.kill();

  const [first, second] = [await open(t, plain.snapshotId), await open(t, name)];
  await first.files.write("f", "changed");
  const probe = "x, open('f').read(), os.environ['A']";
  assert.deepEqual([await value(first, probe), await value(second, probe)], ["([1], 'changed', 'a')", "([1, 2], '1', 'a')"]);
  for (const { snapshotId } of [plain, named]) {
    assert.deepEqual([await Sandbox.deleteSnapshot(snapshotId), await Sandbox.deleteSnapshot(snapshotId)], [true, false]);
    await assert.rejects(Sandbox.create(snapshotId), /no such snapshot/);
  }
  assert.equal(await second.files.read("f"), "1");
});

test("forks", async (t) => {
  const parent = await open(t, { envs: { A: "a" }, metadata: { job: "7" } });
  const context = await parent.createCodeContext();
  await parent.runCode("x = [1]");
  await parent.runCode("x = 'own'", { context });
  const { endAt } = await parent.getInfo();
  const forks = await parent.fork({ count: 2, timeoutMs: 600_000 });
  t.after(() => Promise.all(forks.map((fork) => fork.kill())));
  assert.deepEqual((await forks[0].runCode("x.append(2)")).logs.stderr, []);
  assert.deepEqual(await Promise.all([parent, ...forks].map((s) => value(s, "x"))), ["[1]", "[1, 2]", "[1]"]);
  assert.equal(await value(forks[1], "x", { context }), "own");
  assert.equal((await forks[1].commands.run("echo $A")).stdout, "a\n");
  assert.deepEqual([(await parent.getInfo()).endAt, (await forks[0].getInfo()).metadata], [endAt, { job: "7" }]);

  const health = async (sandbox, token) => (await fetch(`${url}/health`, { headers: { "E2b-Sandbox-Id": sandbox.sandboxId, "X-Access-Token": token } })).status;
  const renamed = parent.trafficAccessToken.replace(parent.sandboxId, forks[0].sandboxId);
  const offered = [forks[0].trafficAccessToken, forks[1].trafficAccessToken, parent.trafficAccessToken, renamed];
  assert.deepEqual(await Promise.all(offered.map((token) => health(forks[0], token))), [204, 401, 401, 401]);
});

test("a token that keeps variables", async (t) => {
  const sandbox = await open(t, { apiKey: tokens.variables });
  assert.match((await sandbox.runCode("x = 42\nnumbers = (n for n in [])")).logs.stderr.join(""), /could not be kept: "numbers"/);
  await sandbox.pause();
  const [fork] = await (await sandbox.connect()).fork();
  t.after(() => fork.kill());
  assert.equal(await value(fork, "x"), "42");
  await assert.rejects(sandbox.commands.list(), /keeps its processes/);
  await assert.rejects(sandbox.createCodeContext(), /400/);
  await assert.rejects(sandbox.restartCodeContext("default"), /400/);
  const { snapshotId } = await (await open(t)).createSnapshot();
  await assert.rejects(Sandbox.create(snapshotId, { apiKey: tokens.variables }), /keeps variables only/);
  await assert.rejects((await open(t, { apiKey: tokens.none })).fork(), /keeps nothing/);
});
