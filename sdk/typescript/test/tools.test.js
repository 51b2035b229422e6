// Against the real server that SEALBOX_URL, SEALBOX_TOKEN and SEALBOX_PUBLIC_KEY name.

import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";

import { Client } from "@sealbox/sdk";

const client = new Client();

test("tools run side by side, and fail in the code", async () => {
  const waiting = [];
  const run = () => new Promise((resolve) => waiting.push(resolve) === 3 && waiting.forEach((each, n) => each(n)));
  const values = { map: new Map(), half: "\ud800" };
  const code = `import asyncio
print(sorted(await asyncio.gather(meet(), meet(), meet())), pick(kind="none"))
for attempt in (fail, lambda: pick(kind="map"), lambda: pick(kind="half"), lambda: pick(id=2**60 + 1)):
    try: attempt()
    except ToolError as error: print(str(error)[:29])`;
  const tools = { meet: { run, async: true }, pick: ({ kind }) => values[kind], fail: () => Promise.reject(new RangeError("far")) };
  const result = await client.run(code, { tools });
  const errors = "RangeError: far\nTypeError: the tool's value i\nthe tool's answer was refused\nan argument is an integer tha\n";
  assert.deepEqual([result.stdout, result.stderr], [`[0, 1, 2] None\n${errors}`, ""]);
  assert.deepEqual([result.receipt.observed.tool_calls.count, result.receipt.observed.fresh], [8, false]);
});

test("a tool is told when its call has ended", async () => {
  let ended;
  const never = (_, { signal }) => (ended = once(signal, "abort"));
  const result = await client.run("never()", { tools: { never }, limits: { tool_wait_seconds: 0.5 } });
  assert.equal(result.limit_hit, "tool_wait_seconds");
  await ended;
});
