import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

import { binary, eventually, folder, isPNG, key, plot, python, tokens, url, verified } from "./common.js";

async function connect(t, transport) {
  const client = new Client({ name: "test", version: "1" });
  await client.connect(transport);
  t.after(() => client.close());
  const { tools } = await client.listTools(); // so that it checks results against their schemas
  const call = (name, args = {}, options = {}) => client.callTool({ name, arguments: args }, undefined, options);
  return { client, tools, call, run: (code, more) => call("execute_code", { code, ...more }) };
}

const http = (t, token = tokens.plain) =>
  connect(t, new StreamableHTTPClientTransport(new URL(`${url}/mcp`), { requestInit: { headers: { Authorization: `Bearer ${token}` } } }));
const stdio = (t, args, env = {}) =>
  connect(t, new StdioClientTransport({ command: binary, args: ["mcp", ...args], env: { SEALBOX_HOME: process.env.TEST_HOME, ...env } }));
const text = (result) => result.content[0].text;
const named = (result) => result.content.at(-1).text.match(/^\[sealbox\] sandbox_id (\w+)$/)[1];

test("over HTTP a call is a one-shot", async (t) => {
  const { tools, run } = await http(t);
  assert.equal(tools[0].name, "execute_code");
  assert.match(tools[0].description, /pandas \d/);
  const first = await run("x = 1\nprint('hi')\n6 * 7", { nonce: "n-1" });
  assert.deepEqual([text(first), first.isError], ["hi\n[value]\n42", undefined]);
  const { observed, requested } = verified(first);
  assert.deepEqual([observed.fresh, requested.nonce], [true, "n-1"]);

  const failed = await run("x");
  assert.ok(failed.isError);
  assert.equal(text(failed).match(/NameError/g).length, 1);
  assert.match(text(await run("while True: pass", { timeout_seconds: 0.2 })), /Timeout/);
  assert.match(text(await run("'FORBIDDEN'")), /not here/);

  const [, image] = (await run(plot)).content;
  assert.ok(image.type === "image" && isPNG(image.data));
  const long = text(await run("print('first' + 'é' * 1_000_000 + 'last')"));
  assert.ok(long.length < 21_000);
  assert.match(long, /^firsté+\n\[sealbox cut \d+ of 1000010 characters[^\n]*\né+last\n$/);
  await assert.rejects(http(t, "e2b_00"), /unauthenticated/);
});

test("sandboxes and files", async (t) => {
  const { call, run } = await http(t);
  const { sandbox_id } = (await call("create_sandbox")).structuredContent;
  await call("write_file", { sandbox_id, path: "in/a.txt", content: "hello" });
  await run("x = open('in/a.txt').read()\nopen('b', 'w').write('b' * 30_000)", { sandbox_id });
  assert.equal(text(await run("print(x)", { sandbox_id })), "hello\n");
  assert.ok((await run("x", { sandbox_id, fresh: true })).isError);
  assert.equal(text(await call("list_files", { sandbox_id })), "b (30000 bytes)\nin/a.txt (5 bytes)");
  assert.match(text(await call("read_file", { sandbox_id, path: "b" })), /offset=20000/);
  assert.equal(text(await call("read_file", { sandbox_id, path: "/workspace/b", offset: 20_000 })), "b".repeat(10_000));
  await call("delete_file", { sandbox_id, path: "b" });
  assert.ok((await call("read_file", { sandbox_id, path: "b" })).isError);
  assert.ok(text(await call("list_sandboxes")).includes(sandbox_id));

  assert.match(text(await (await http(t, tokens.files)).run("x", { sandbox_id })), /keeps files only/);
  const none = await http(t, tokens.none);
  assert.match(text(await none.run("x", { sandbox_id })), /NameError/);
  assert.match(text(await none.call("create_sandbox")), /keeps nothing/);
  assert.match(text(await none.call("read_file", { sandbox_id, path: "in/a.txt" })), /keeps nothing/);

  await call("delete_sandbox", { sandbox_id });
  assert.match(text(await run("1", { sandbox_id })), /no such sandbox/);
});

test("saved variables, pauses, forks and snapshots", async (t) => {
  const { call, run } = await http(t);
  const { sandbox_id } = (await call("create_sandbox", { state: "variables" })).structuredContent;
  assert.match(text(await run("x = [1]\nnumbers = (n for n in x)", { sandbox_id })), /could not be kept: "numbers"/);
  const { snapshot_id } = (await call("create_snapshot", { sandbox_id })).structuredContent;
  const fork = (await call("fork_sandbox", { sandbox_id })).structuredContent.sandbox_id;
  await run("x.append(2)", { sandbox_id: fork });
  await run("x.append(3)", { sandbox_id });
  await call("pause_sandbox", { sandbox_id });
  assert.match(text(await call("list_sandboxes")), RegExp(`${sandbox_id} .keeps variables, paused[^]*snapshot_id ${snapshot_id}`));
  const restored = (await call("create_sandbox", { snapshot_id })).structuredContent.sandbox_id;
  const values = await Promise.all([sandbox_id, fork, restored].map((id) => run("x", { sandbox_id: id })));
  assert.deepEqual(values.map((result) => result.structuredContent.value), ["[1, 3]", "[1, 2]", "[1]"]);
  await call("delete_snapshot", { snapshot_id });
  assert.match(text(await call("create_sandbox", { snapshot_id })), /no such snapshot/);

  const first = await run("x = 5", { new_sandbox: true });
  assert.equal(text(await run("print(x)", { sandbox_id: named(first) })), "5\n");
  assert.match(text(await run("1", { new_sandbox: true, sandbox_id })), /cannot go with/);
});

test("commands over HTTP", async (t) => {
  const { call } = await http(t);
  const { sandbox_id } = (await call("create_sandbox")).structuredContent;
  const run = (command, more) => call("run_command", { command, sandbox_id, ...more });
  const failed = await run("pwd; cat; echo no >&2; exit 3", { cwd: "/tmp", nonce: "n" });
  assert.deepEqual([text(failed), failed.isError], ["/tmp\n[stderr]\nno\n[sealbox]\nThe command exited with code 3.", true]);
  assert.deepEqual([verified(failed).kind, verified(failed).requested.nonce], ["process_end", "n"]);
  assert.equal(verified(failed).requested.limits.timeout_seconds, 30);
  assert.match((await run("seq 2000000")).structuredContent.stdout, /^1\n2\n[^s]{9996}\n\[sealbox cut 14868896 of 14888896 bytes here\][^s]+\n2000000\n$/);
  assert.match(text(await run("sleep 600", { timeout_seconds: 0.1 })), /Timeout/);
  const { process_id } = (await run("seq 2000000", { background: true })).structuredContent;
  assert.match(text(await call("read_command", { sandbox_id, process_id, wait_seconds: 50 })), /The 6500288 bytes of stdout before this are no longer held/);
  assert.match(text(await call("read_command", { sandbox_id, process_id, cursor: "1,2,3" })), /cursor must be/);

  const files = await http(t, tokens.files);
  const kept = (await files.call("create_sandbox")).structuredContent.sandbox_id;
  for (const [client, more] of [[files, { sandbox_id: kept }], [files, {}], [await http(t, tokens.none), { sandbox_id }]]) {
    const reply = await client.call("run_command", { command: "echo hi", ...more });
    assert.deepEqual([reply.structuredContent.stdout, verified(reply).kind], ["hi\n", "execution"]);
    assert.match(text(await client.call("run_command", { command: "true", background: true, ...more })), /nothing outlives a call/);
  }
  assert.match(text(await files.call("read_command", { sandbox_id, process_id })), /keeps files only/);
});

for (const [where, args, env] of [
  ["this machine", ["--python", python], {}],
  ["a server", ["--server", url, "--key", key], { SEALBOX_TOKEN: tokens.plain }],
]) {
  test(`on stdio, with ${where}`, async (t) => {
    const [shared, outside] = [folder(), folder()];
    writeFileSync(join(shared, "in.csv"), "1,2");
    writeFileSync(join(shared, ".env"), "secret");
    writeFileSync(join(outside, "secret"), "secret");
    symlinkSync(outside, join(shared, "link"));
    const { call, run } = await stdio(t, [...args, "--workspace", shared], env);

    assert.match(text(await run("import os\nx = open('in.csv').read()\nprint(os.listdir())")), /^\['in.csv'\]\n/);
    const wrote = await run("open('out.txt', 'w').write(x)\nos.mkdir('link'); open('link/new', 'w'); open('.bashrc', 'w')");
    assert.equal(verified(wrote).observed.fresh, false);
    assert.equal(readFileSync(join(shared, "out.txt"), "utf8"), "1,2");
    assert.deepEqual([readdirSync(outside), existsSync(join(shared, ".bashrc"))], [["secret"], false]);
    assert.match(text(wrote), /link\/new was not saved/);

    writeFileSync(join(shared, "in.csv"), "edited by hand");
    assert.equal(text(await call("read_file", { path: "in.csv" })), "edited by hand");
    const fresh = await run("print('x' in dir(), open('out.txt').read())", { fresh: true });
    assert.deepEqual([text(fresh), verified(fresh).observed.fresh], ["False 1,2\n", true]);

    await assert.rejects(call("execute_code", { code: "while True: pass", timeout_seconds: 600 }, { timeout: 300 }), /timed out/);
    assert.equal(text(await run("print(x)")), "1,2\n");
  });

  test(`commands on stdio, with ${where}`, async (t) => {
    const shared = folder();
    const saved = (name) => existsSync(join(shared, name)) && readFileSync(join(shared, name), "utf8");
    writeFileSync(join(shared, "in"), "given");
    const { call } = await stdio(t, [...args, "--workspace", shared], env);
    const copied = await call("run_command", { command: "cp in out; echo more >>in; touch .hidden" });
    assert.deepEqual([saved("out"), saved("in"), saved(".hidden"), verified(copied).observed.exit_code], ["given", "givenmore\n", false, 0]);

    const command = "trap 'echo bye | tee last; exit' TERM; echo up; until [ -e go ]; do sleep 0.02; done; echo -n late >.t; mv .t later; sleep 600 & wait";
    const { process_id, status, stdout, cursor } = (await call("run_command", { command, background: true })).structuredContent;
    assert.deepEqual([status, stdout], ["running", "up\n"]);
    writeFileSync(join(shared, "go"), "");
    await eventually(async () => text(await call("list_commands")).includes(process_id) && saved("later") === "late");
    assert.equal((await call("read_command", { process_id, cursor })).structuredContent.stdout, "");
    const stopped = await call("stop_command", { process_id, cursor });
    assert.deepEqual([stopped.structuredContent.stdout, stopped.isError, saved("last")], ["bye\n", undefined, "bye\n"]);

    await assert.rejects(call("run_command", { command: "sleep 600" }, { timeout: 300 }), /timed out/);
    assert.equal(text(await call("list_commands")), "No command is running.");
  });

  test(`conversations keep apart on stdio, with ${where}`, async (t) => {
    const shared = folder();
    const { call, run } = await stdio(t, [...args, "--workspace", shared, "--state", "variables"], env);
    const replies = [await run("x = 0"), await run("x = 1", { new_sandbox: true }), await run("x = 2", { new_sandbox: true })];
    const ids = replies.map(named);
    assert.equal(verified(replies[1]).requested.state, "variables");
    for (const [x, sandbox_id] of ids.entries()) {
      const reply = await run("print(x)", { sandbox_id });
      assert.deepEqual([text(reply), named(reply)], [`${x}\n`, sandbox_id]);
    }
    assert.equal(named(await call("list_files")), ids[0]);
    assert.deepEqual([named(await call("run_command", { command: "touch made" })), existsSync(join(shared, "made"))], [ids[0], true]);
    assert.equal(named(await call("write_file", { sandbox_id: ids[1], path: "a", content: "1" })), ids[1]);
    assert.equal(text(await call("read_file", { sandbox_id: ids[2], path: "a" })), "1");

    const fork = (await call("fork_sandbox", { sandbox_id: ids[2] })).structuredContent.sandbox_id;
    assert.equal(named(await run("open('a', 'w').write(str(x))", { sandbox_id: fork })), fork);
    assert.deepEqual([text(await call("read_file", { sandbox_id: fork, path: "a" })), readFileSync(join(shared, "a"), "utf8")], ["2", "1"]);
  });
}

test("a client that leaves takes its sandboxes with it", async (t) => {
  const { client, run } = await stdio(t, ["--server", url, "--key", key], { SEALBOX_TOKEN: tokens.plain });
  const ids = [named(await run("1")), named(await run("1", { new_sandbox: true }))];
  await client.close();
  const headers = { Authorization: `Bearer ${tokens.plain}` };
  for (const id of ids) await eventually(async () => (await fetch(`${url}/api/v1/sandboxes/${id}`, { headers })).status === 404);
});
