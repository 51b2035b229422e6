// The specification's vectors, and a server that lies. `go test ./test/cli` runs these on the built package.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";

import { checkChain, Client, Keys, openReceipt, VerificationError, verify } from "@sealbox/sdk";

const { digest, parse } = await import(new URL("json.js", import.meta.resolve("@sealbox/sdk")));
const v = JSON.parse(readFileSync("vectors.json", "utf8"));
const keys = await Keys.from(v.keys);
const { plain } = v.documents;

const refusedField = (work) =>
  work.then(
    () => undefined,
    (error) => (error instanceof VerificationError ? error.field : Promise.reject(error)),
  );

function answering(body, type = "application/json", status = 200) {
  const pieces = body.match(/.{1,7}/gs).map((piece) => Buffer.from(piece));
  const fetch = async () => new Response(ReadableStream.from(pieces), { status, headers: { "Content-Type": type, "Retry-After": "3" } });
  return new Client({ url: "http://127.0.0.1:1", token: "t", key: keys, fetch });
}

test("digests", async () => {
  for (const c of v.digests) assert.equal(await digest(parse(c.json).exact), c.sha256, c.json);
});

test("results", async () => {
  for (const c of v.results) {
    const [before, after] = c.replace ?? ["", ""];
    const work = verify(v.documents[c.document].replace(before, () => after), keys);
    if (c.id) assert.equal((await work).receipt.id, c.id, c.name);
    else assert.equal(await refusedField(work), c.field, c.name);
  }
});

test("requests", async () => {
  for (const c of v.requests) assert.equal(await refusedField(verify(v.documents[c.document], keys, c)), c.field, c.name);
});

test("chains", async () => {
  for (const c of v.chains) {
    const chain = Promise.all(c.receipts.map((name) => openReceipt(v.receipts[name], keys)));
    assert.equal(await refusedField(chain.then(checkChain)), c.unbroken ? undefined : "chain", c.receipts.join());
  }
});

test("files as people save them", async () => {
  for (const encoding of ["utf8", "utf16le"]) {
    writeFileSync("key.pem", `\ufeff${v.keys.replaceAll("\n", "\r\n")}`, encoding);
    assert.equal((await verify(`\ufeff${plain}\r\n`, "key.pem")).stdout, "2\n");
  }
  assert.equal((await verify(plain, v.keys.replaceAll("\n", "\\n"))).stdout, "2\n");
});

test("a replay", async () => {
  assert.equal((await answering(plain).run("print(1+1)", { nonce: "n-1" })).stdout, "2\n");
  assert.equal(await refusedField(answering(plain).run("print(1+1)")), "nonce");
});

test("streams", async () => {
  const parts = [];
  const run = (stream) => answering(stream, "text/event-stream").run("print(1+1)", { nonce: "n-1", onStdout: (text) => parts.push(text) });
  const result = `event: result\ndata: ${plain}\n\n`;
  await run(`: hi\r\n\r\nevent: stdout\r\ndata: {"text":"2"}\r\n\r\n${result}`);
  assert.deepEqual(parts, ["2", "\n"]);
  assert.equal(await refusedField(run(`event: stdout\ndata: {"text":"3"}\n\n${result}`)), "stdout");
  await assert.rejects(run(result.slice(0, -9)), { name: "TransportError" });
});

test("another receipt", async () => {
  assert.equal(await refusedField(answering(v.receipts.plain).receipt("0".repeat(64))), "receipt");
  assert.equal(await refusedField(answering(v.receipts.plain).executionReceipt("e2")), "receipt");
});

test("problems", async () => {
  await assert.rejects(answering('{"code":"busy","status":429}', "application/problem+json", 429).run("1"), { code: "busy", retryAfter: 3 });
  await assert.rejects(answering("<html>", "text/html", 502).run("1"), /not from a sealbox server/);
});
