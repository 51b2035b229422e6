// Against the real server that SEALBOX_URL, SEALBOX_TOKEN and SEALBOX_PUBLIC_KEY name.

import assert from "node:assert/strict";
import { test } from "node:test";

import { Client, verifyGrading } from "@sealbox/sdk";

const add = "def add(a, b): return a + b";
const task = { tests: "assert add(1, 2) == 3", names: ["add"] };

test("grades, and verifies the verdicts", async () => {
  const client = new Client();
  const right = await client.grade(add, { ...task, files: { "./a": Uint8Array.of(255) }, testFiles: { b: "é" } });
  assert.equal(right.verdict, "passed");
  const wrong = await client.grade("print(2)", { cases: [{ stdout: "1" }], stopOnFail: true });
  assert.deepEqual(wrong.cases[0].difference, { line: 1, expected: "1", got: "2" });
  await assert.rejects(verifyGrading(wrong.json.replace("failed", "passed"), process.env.SEALBOX_PUBLIC_KEY), /does not match/);
});

test("catches tests that were changed on their way", async () => {
  const meddle = (url, init) => fetch(url, { ...init, body: init.body.replace("== 3", "!= 0") });
  await assert.rejects(new Client({ fetch: meddle }).grade(add, task), { field: "tests" });
});
