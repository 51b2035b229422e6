import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { Client } from "@google-cloud/vertexai";

import { folder, isPNG, plot, tokens, url, verified } from "./common.js";

const base64 = (data) => Buffer.from(data).toString("base64");
const text = (data) => Buffer.from(data, "base64").toString();

function enginesOf(token) {
  process.env.GOOGLE_APPLICATION_CREDENTIALS = join(folder(), "credentials.json");
  writeFileSync(process.env.GOOGLE_APPLICATION_CREDENTIALS, JSON.stringify({
    type: "external_account_authorized_user", audience: "x", client_id: "x", client_secret: "x",
    refresh_token: token, token_url: `${url}/token`,
  }));
  return new Client({ project: "demo", location: "us-central1", apiEndpoint: url }).agentEnginesInternal;
}

async function open(token, config = {}, codeExecutionEnvironment = {}) {
  const engines = enginesOf(token);
  const engine = (await engines.createInternal({ config: { displayName: "agent" } })).response.name;
  const operation = await engines.sandboxes.createInternal({ name: engine, spec: { codeExecutionEnvironment }, config });
  const name = operation.response.name;
  async function run(code, files = {}) {
    const inputs = Object.entries(files).map(([path, data]) => ({
      mimeType: "application/json", data: base64(data), metadata: { attributes: { file_name: base64(path) } },
    }));
    if (code !== null) inputs.push({ mimeType: "application/json", data: base64(JSON.stringify({ code })) });
    const { outputs: [console, ...rest] } = await engines.sandboxes.executeCodeInternal({ name, inputs });
    assert.equal(console.metadata, undefined);
    return { console: JSON.parse(text(console.data)), files: Object.fromEntries(rest.map((c) => [text(c.metadata.attributes.file_name), c])) };
  }
  return { engines, engine, operation, name, run };
}

test("engines, sandboxes and operations", async () => {
  const { engines, engine, operation, name } = await open(tokens.plain, { displayName: "first", ttl: "31536000s" });
  assert.match(name, /^projects\/demo\/locations\/us-central1\/reasoningEngines\/\d+\/sandboxEnvironments\/\d+$/);
  assert.equal((await engines.sandboxes.getSandboxOperationInternal({ operationName: operation.name })).response.name, name);
  assert.equal((await engines.getInternal({ name: engine })).displayName, "agent");
  assert.ok((await engines.listInternal({})).reasoningEngines.some((e) => e.name === engine));

  const got = await engines.sandboxes.getInternal({ name });
  assert.equal(got.state, "STATE_RUNNING");
  assert.equal(Date.parse(got.expireTime) - Date.parse(got.createTime), 14 * 24 * 3600_000);

  const second = (await engines.sandboxes.createInternal({ name: engine, config: { displayName: "second one" } })).response.name;
  const list = (config) => engines.sandboxes.listInternal({ name: engine, config });
  const page = await list({ pageSize: 1 });
  const next = await list({ pageSize: 1, pageToken: page.nextPageToken });
  assert.deepEqual([...page.sandboxEnvironments, ...next.sandboxEnvironments].map((s) => s.name), [name, second]);
  assert.equal(next.nextPageToken, undefined);
  assert.deepEqual((await list({ filter: 'display_name="second one"' })).sandboxEnvironments.map((s) => s.name), [second]);

  assert.ok((await engines.sandboxes.deleteInternal({ name })).done);
  await assert.rejects(engines.sandboxes.getInternal({ name }), { status: 404 });
  await assert.rejects(engines.deleteInternal({ name: engine }), /FAILED_PRECONDITION/);
  await engines.deleteInternal({ name: engine, force: true });
  await assert.rejects(engines.sandboxes.getInternal({ name: second }), { status: 404 });
  await assert.rejects(engines.getInternal({ name: engine }), { status: 404 });
});

test("variables, files, figures and errors", async () => {
  const { run } = await open(tokens.plain);
  assert.deepEqual((await run(null, { "in/a.json": '{"n": 21}' })).files, {});
  await run("import json\nn = json.load(open('in/a.json'))['n']");
  const { console, files } = await run("import os\nos.mkdir('.cache'); open('.cache/x', 'w'); open('empty', 'w')\nopen('in/b.json', 'w').write('[]')\nprint(n * 2)");
  assert.deepEqual([console.exit_status_int, console.msg_out, console.msg_err], [0, "42\n", ""]);
  assert.deepEqual(Object.entries(files).map(([name, chunk]) => [name, text(chunk.data)]), [["empty", ""], ["in/b.json", "[]"]]);
  assert.equal(verified(console).observed.fresh, false);

  const failed = (await run("print('before')\n{}['region']")).console;
  assert.deepEqual([failed.exit_status_int, failed.msg_out], [106, "before\n"]);
  assert.match(failed.msg_err, /^Traceback[^]*KeyError: 'region'\n$/);
  assert.equal((await run("raise SystemExit(3)")).console.exit_status_int, 3);

  assert.deepEqual(Object.values((await run(plot)).files).map((c) => [c.mimeType, isPNG(c.data)]), [["image/png", true]]);
  assert.deepEqual(Object.keys((await run("plt.plot([1])\nplt.savefig('own.png')")).files), ["own.png"]);
});

test("a token chooses what is kept", async () => {
  const probe = "import os\nprint('x' in dir(), os.path.exists('kept'))";
  for (const [token, kept] of [[tokens.none, "False False\n"], [tokens.files, "False True\n"], [tokens.plain, "True True\n"], [tokens.memory, "True True\n"]]) {
    const { run } = await open(token);
    await run("x = open('kept', 'w')");
    const { console } = await run(probe);
    assert.equal(console.msg_out, kept);
    assert.equal(verified(console).observed.fresh, token === tokens.none);
  }
  await assert.rejects((await open(tokens.none)).run(null, { a: "lost" }), /nothing is kept/);
});

test("a validator stays right after any earlier call, unless the token shares the interpreter", async (t) => {
  const parts = readFileSync("tampering.txtar", "utf8").split(/^-- (.*) --\n/m).slice(1);
  const [, validator] = parts.splice(0, 2);
  while (parts.length > 0) {
    const [what, earlier] = parts.splice(0, 2);
    await t.test(what, async () => {
      for (const [token, state] of [[tokens.plain, "variables"], [tokens.memory, "memory"]]) {
        const { engines, name, run } = await open(token);
        assert.equal((await run(earlier)).console.exit_status_int, 0);
        const { console } = await run(validator);
        assert.match(console.msg_out, state === "memory" ? /^SAFE$/m : /^UNSAFE\n$/, `${state}: ${console.msg_out}${console.msg_err}`);
        const { requested, observed } = verified(console);
        assert.deepEqual([requested.state, observed.inherited], [state, undefined]);
        await engines.sandboxes.deleteInternal({ name });
      }
    });
  }
});

test("a JavaScript sandbox", async () => {
  const { engines, name, run } = await open(tokens.plain, {}, { codeLanguage: "LANGUAGE_JAVASCRIPT" });
  assert.equal((await engines.sandboxes.getInternal({ name })).spec.codeExecutionEnvironment.codeLanguage, "LANGUAGE_JAVASCRIPT");
  const first = await run("const fs = require('fs'); fs.writeFileSync('b', fs.readFileSync('a') + '!'); console.log(6 * 7)", { a: "hi" });
  assert.deepEqual([first.console.exit_status_int, first.console.msg_out, text(first.files.b.data)], [0, "42\n", "hi!"]);
  assert.match(first.console.msg_err, /could not be kept: "fs"/);
  assert.match((await run("null.x")).console.msg_err, /TypeError/);
});

test("refusals", async () => {
  const { engines, engine, run } = await open(tokens.plain);
  await assert.rejects(run("print('FORBIDDEN')"), /not here.*PERMISSION_DENIED/);
  await assert.rejects(run("1", { a: "FORBIDDEN" }), /PERMISSION_DENIED/);
  await assert.rejects(run("1", { "../a": "" }), /INVALID_ARGUMENT/);
  const create = (spec) => engines.sandboxes.createInternal({ name: engine, spec });
  await assert.rejects(create({ codeExecutionEnvironment: { codeLanguage: "LANGUAGE_COBOL" } }), /LANGUAGE_COBOL.* is not supported/);
  await assert.rejects(create({ computerUseEnvironment: {} }), /computerUseEnvironment is not supported/);
  await assert.rejects(engines.queryInternal({ name: engine }), /:query is not supported/);
  await assert.rejects(enginesOf("e2b_00").listInternal({}), /invalid_grant/);
});
