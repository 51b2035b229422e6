import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";

import { eventually, isPNG, plot, tokens, url, verified } from "./common.js";

const { Sandbox, AuthenticationError, CommandExitError, NotFoundError, TimeoutError } = await import(process.env.TEST_PACKAGE);

async function open(t, options = {}) {
  const sandbox = await Sandbox.create(options);
  t.after(() => sandbox.kill());
  return sandbox;
}

const stdout = (execution) => execution.logs.stdout.join("");
const forever = "import time\nprint('up', flush=True)\ntime.sleep(600)";

test("create, connect, list, timeout and kill", async (t) => {
  const metadata = { "job id": `é & 100% ${randomUUID()}` };
  const first = await open(t, { metadata, timeoutMs: 600_000 });
  const second = await open(t, { metadata });
  await open(t);
  const pages = Sandbox.list({ query: { metadata }, limit: 1 });
  const listed = [];
  while (pages.hasNext) listed.push(...(await pages.nextItems()));
  assert.deepEqual(listed.map((s) => [s.sandboxId, s.metadata]), [[second.sandboxId, metadata], [first.sandboxId, metadata]]);

  await first.runCode("x = 41");
  const again = await Sandbox.connect(first.sandboxId);
  assert.equal((await again.runCode("x + 1")).text, "42");
  const life = async () => first.getInfo().then((info) => info.endAt - info.startedAt);
  assert.equal(await life(), 600_000);
  await first.setTimeout(7200_000);
  assert.ok((await life()) >= 7200_000);

  await second.setTimeout(1000);
  await eventually(async () => !(await second.isRunning()));
  assert.deepEqual([await first.isRunning(), await first.kill(), await first.kill(), await first.isRunning()], [true, true, false, false]);
  await assert.rejects(first.runCode("1"), TimeoutError);
  await assert.rejects(Sandbox.connect(first.sandboxId), NotFoundError);
  await assert.rejects(Sandbox.create({ apiKey: "e2b_00" }), AuthenticationError);
});

test("runCode", async (t) => {
  const sandbox = await open(t, { envs: { A: "sandbox", B: "sandbox" } });
  const run = await sandbox.runCode("import os, sys\nprint(os.environ['A'], os.environ['B'])\nprint('e', file=sys.stderr)\n'text'", { envs: { B: "call" } });
  assert.deepEqual([stdout(run), run.logs.stderr.join(""), run.text, run.error, run.executionCount], ["sandbox call\n", "e\n", "text", undefined, 1]);
  assert.equal(stdout(await sandbox.runCode("print(os.environ['B'])\n!echo shell")), "sandbox\nshell\n");
  assert.equal(stdout(await sandbox.runCode("echo $A", { language: "bash" })), "sandbox\n");
  assert.equal(stdout(await sandbox.runCode("print('é😀' * 100_000)")), `${"é😀".repeat(100_000)}\n`);

  const { error } = await sandbox.runCode("{}['region']");
  assert.deepEqual([error.name, error.value], ["KeyError", "'region'"]);
  assert.match(error.traceback, /\{\}\['region'\]/);
  assert.equal((await sandbox.runCode("raise SystemExit(2)")).error.name, "SystemExit");
  assert.match((await sandbox.runCode("1", { language: "java" })).error.value, /"java" is not supported/);

  assert.deepEqual((await sandbox.runCode("{'a': [1, None]}")).results[0].json, { a: [1, null] });
  const [figure] = (await sandbox.runCode(plot)).results;
  assert.ok(isPNG(figure.png) && !figure.isMainResult);
  const [table] = (await sandbox.runCode("import pandas as pd\npd.DataFrame({'a': [1, 2]})")).results;
  assert.deepEqual([table.data, table.isMainResult, table.html.includes("<table")], [{ a: [1, 2] }, true, true]);

  const died = await sandbox.runCode("os.kill(os.getpid(), 9)");
  assert.match(died.error.value, /signal 9/);
  assert.match(died.logs.stderr.join(""), /variables and imports from earlier calls are gone/);
});

test("output streams, a hang-up interrupts, and a kill is reported", async (t) => {
  const sandbox = await open(t);
  await sandbox.runCode("x = 1");
  await assert.rejects(sandbox.runCode(forever, { timeoutMs: 300 }), TimeoutError);
  assert.equal((await sandbox.runCode("x")).text, "1");
  await assert.rejects(sandbox.runCode(forever, { onStdout: () => sandbox.kill() }), /killed/);
});

test("JavaScript", async (t) => {
  const sandbox = await open(t);
  const run = (code, more) => sandbox.runCode(code, { language: "js", ...more });
  assert.equal(stdout(await run("import os from 'node:os'; const x = await Promise.resolve('a'); console.log(os.EOL.length)")), "1\n");
  assert.equal((await run("x", { language: "JavaScript" })).text, "a");
  assert.equal((await run("process.env.A", { envs: { A: "once" } })).text, "once");
  assert.equal((await run("process.env.A ?? 'unset'")).text, "unset");
  const { error } = await run("null.x");
  assert.deepEqual([error.name, /<cell-\d+>:1:6/.test(error.traceback)], ["TypeError", true]);

  const context = await sandbox.createCodeContext({ language: "js", cwd: "/tmp/own" });
  assert.equal((await sandbox.runCode("[typeof x, process.cwd()].join()", { context })).text, "undefined,/tmp/own");
  await sandbox.runCode("x = 'python'");
  await sandbox.restartCodeContext("default-javascript");
  assert.deepEqual([(await run("typeof x")).text, (await sandbox.runCode("x")).text], ["undefined", "python"]);
});

test("contexts", async (t) => {
  const sandbox = await open(t);
  const context = await sandbox.createCodeContext({ cwd: "/home/user/sub" });
  await sandbox.runCode("x = 'default'");
  await sandbox.runCode("x = 'own'\nopen('here', 'w')", { context });
  assert.deepEqual([(await sandbox.runCode("x")).text, (await sandbox.runCode("x", { context })).text], ["default", "own"]);
  assert.ok(await sandbox.files.exists("sub/here"));
  assert.deepEqual((await sandbox.listCodeContexts()).map((c) => c.id), ["default", "default-javascript", context.id]);
  await sandbox.restartCodeContext(context);
  assert.equal((await sandbox.runCode("x", { context })).error.name, "NameError");
  await sandbox.removeCodeContext(context);
  await assert.rejects(sandbox.runCode("1", { context }), NotFoundError);
  assert.equal((await sandbox.runCode("x")).text, "default");
  await sandbox.restartCodeContext("default");
  assert.equal((await sandbox.runCode("x")).error.name, "NameError");
  await assert.rejects(sandbox.createCodeContext({ language: "r" }), /400/);
});

test("files", async (t) => {
  const sandbox = await open(t);
  const { files } = sandbox;
  const bytes = Uint8Array.from({ length: 256 }, (_, i) => i);
  assert.equal((await files.write("/home/user/a/b.bin", bytes.buffer)).path, "/home/user/a/b.bin");
  await files.write([{ path: "a/é d/c.txt", data: "c" }, { path: "~/empty", data: "" }]);
  await files.write("zipped", "z".repeat(1000), { gzip: true, useOctetStream: true });
  assert.deepEqual(await files.read("a/b.bin", { format: "bytes" }), bytes);
  assert.deepEqual([await files.read("empty"), (await files.getInfo("zipped")).size], ["", 1000]);
  await sandbox.runCode("open('out', 'w').write(open('/home/user/a/é d/c.txt').read() * 2)");
  assert.equal(await files.read("out"), "cc");

  assert.deepEqual([await files.makeDir("x/y"), await files.makeDir("x/y")], [true, false]);
  await files.rename("out", "x/y/moved");
  const names = async (path, options) => (await files.list(path, options)).map((e) => `${e.type} ${e.path}`);
  assert.deepEqual(await names("x"), ["dir /home/user/x/y"]);
  assert.deepEqual(await names("x", { depth: 2 }), ["dir /home/user/x/y", "file /home/user/x/y/moved"]);
  await files.remove("x");
  assert.deepEqual([await files.exists("x/y/moved"), (await sandbox.runCode("import os\nos.path.exists('x')")).text], [false, "False"]);
  await assert.rejects(files.read("absent"), NotFoundError);
  await assert.rejects(files.read("a"), /is a folder/);
  for (const outside of ["/etc/passwd", "../other", "/home/username"]) {
    await assert.rejects(files.write(outside, "x"), /below \/home\/user and \/tmp only/);
  }
});

test("commands", async (t) => {
  const { commands, files } = await open(t, { envs: { A: "a" } });
  await files.makeDir("sub");
  const done = await commands.run("echo $A$B $PWD; echo e >&2; echo made > ~/made", { envs: { B: "b" }, cwd: "sub" });
  assert.deepEqual([done.exitCode, done.stdout, done.stderr], [0, "ab /home/user/sub\n", "e\n"]);
  assert.equal(await files.read("made"), "made\n");
  await assert.rejects(commands.run("echo no >&2; exit 3"), (e) => e instanceof CommandExitError && e.exitCode === 3 && e.stderr === "no\n");
  await assert.rejects(commands.run("true", { cwd: "/absent" }), /"\/absent" does not exist/);

  await assert.rejects(commands.run("sleep 600", { timeoutMs: 300 }), TimeoutError);
  await eventually(async () => (await commands.list()).length === 0);
  const flood = await commands.run("head -c 9000000 /dev/zero");
  assert.deepEqual([flood.stdout.length, flood.stderr], [9_000_000, ""]);
});

test("background commands leave the sandbox free", async (t) => {
  const sandbox = await open(t);
  const { commands, files } = sandbox;
  const background = { background: true, timeoutMs: 0 };
  await sandbox.runCode("import subprocess\nchild = subprocess.Popen(['sleep', '600'])");
  const cat = await commands.run("cat", { ...background, stdin: true });
  const waiter = await commands.run("touch began; until [ -e go ]; do sleep 0.02; done; echo went", background);
  const sleeper = await commands.run("sleep 600", background);
  assert.deepEqual((await commands.list()).map((p) => p.pid), [cat.pid, waiter.pid, sleeper.pid]);

  await commands.sendStdin(cat.pid, "one\n");
  await eventually(() => cat.stdout === "one\n");
  await eventually(() => files.exists("began"));
  await files.write("go", "");
  assert.equal((await waiter.wait()).stdout, "went\n");
  assert.equal((await sandbox.runCode("print(child.poll())")).logs.stdout.join(""), "None\n", "a poll's end reached another process");

  await cat.disconnect();
  const again = await commands.connect(cat.pid, { timeoutMs: 0 });
  await commands.sendStdin(cat.pid, "two\n");
  await commands.closeStdin(cat.pid);
  assert.equal((await again.wait()).stdout, "two\n");

  await assert.rejects(commands.sendStdin(sleeper.pid, "x"), /stdin is closed/);
  await assert.rejects(sandbox.runCode(forever, { timeoutMs: 300 }), TimeoutError);
  assert.deepEqual([await sleeper.kill(), await commands.kill(sleeper.pid)], [true, false]);
  await assert.rejects(sleeper.wait(), { exitCode: -1, error: "signal: killed" });

  const last = await commands.run("sleep 600", background);
  await sandbox.runCode("import os; os.kill(os.getpid(), 9)");
  assert.deepEqual((await commands.list()).map((p) => p.pid), [last.pid], "it ended with the interpreter");
  await sandbox.kill();
  await assert.rejects(last.wait(), (e) => e instanceof TimeoutError && /was killed or reached its end/.test(e.message));
});

test("the policy judges code, commands, their stdin, variables and uploads", async (t) => {
  const sandbox = await open(t);
  const { commands, files } = sandbox;
  const { error } = await sandbox.runCode("open('ran', 'w') # FORBIDDEN");
  assert.equal(error.name, "SealboxPolicyDenied");
  assert.match(error.value, /not here/);
  await assert.rejects(commands.run("touch ran # FORBIDDEN"), /not here/);
  await assert.rejects(commands.run("touch ran", { envs: { FORBIDDEN: "1" } }), /not here/);
  await assert.rejects(files.write("ran", "FORBIDDEN"), /not here/);
  const shell = await commands.run("bash", { background: true, stdin: true });
  await assert.rejects(commands.sendStdin(shell.pid, "touch ran # FORBIDDEN\n"), /not here/);
  await commands.closeStdin(shell.pid);
  await shell.wait();
  assert.deepEqual(await files.list("."), []);
  assert.equal((await (await open(t, { envs: { FORBIDDEN: "1" } })).runCode("1")).error.name, "SealboxPolicyDenied");
});

test("what is not supported says so", async (t) => {
  const sandbox = await open(t);
  for (const attempt of [
    () => sandbox.commands.run("id", { user: "root" }),
    () => sandbox.files.read("a", { user: "root" }),
    () => Sandbox.create({ network: { allowOut: ["127.0.0.1"] } }),
  ]) {
    await assert.rejects(attempt, /not supported/, String(attempt));
  }
  await assert.rejects(Sandbox.create("absent"), /no environment named "absent"/);
  await assert.rejects(Sandbox.create({ envs: { LD_PRELOAD: "x" } }), /LD_PRELOAD/);
});

test("a token chooses what is kept", async (t) => {
  for (const [apiKey, kept] of [[tokens.none, "False False\n"], [tokens.files, "False True\n"], [tokens.variables, "True True\n"]]) {
    const sandbox = await open(t, { apiKey });
    await sandbox.runCode("x = open('kept', 'w')");
    assert.equal(stdout(await sandbox.runCode("import os\nprint('x' in dir(), os.path.exists('kept'))")), kept);
    assert.equal((await sandbox.commands.run("pwd", { cwd: "/tmp" })).stdout, "/tmp\n");
    await assert.rejects(sandbox.commands.run("exit 4"), { exitCode: 4 });
    await assert.rejects(sandbox.commands.run("cat", { stdin: true }), /keeps its processes/);
    await assert.rejects(sandbox.pty.create({ cols: 80, rows: 24, onData: () => {} }), /keeps its processes/);
    if (apiKey === tokens.none) await assert.rejects(sandbox.files.write("a", ""), /keeps nothing/);
  }
});

test("cells and commands leave receipts", async (t) => {
  const sandbox = await open(t);
  await sandbox.runCode("1");
  await sandbox.commands.run("echo hi");
  const headers = { Authorization: `Bearer ${tokens.plain}` };
  const { receipts } = await (await fetch(`${url}/api/v1/sandboxes/${sandbox.sandboxId}/receipts`, { headers })).json();
  assert.deepEqual(receipts.slice(0, 3).map((receipt) => verified({ type: "receipt", receipt }).kind), ["execution", "process_start", "process_end"]);
});
