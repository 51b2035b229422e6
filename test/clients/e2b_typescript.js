// The template is an environment whose Node.js strips types.
import assert from "node:assert/strict";
import { test } from "node:test";

import { Sandbox } from "@e2b/code-interpreter";

test("TypeScript cells", async (t) => {
  const sandbox = await Sandbox.create("typed");
  t.after(() => sandbox.kill());
  const run = (code, options) => sandbox.runCode(code, { language: "ts", ...options });
  const first = await run("import path from 'node:path'\nconst twice = async (n: number): Promise<number> => 2 * n\nconsole.log(await twice(2))");
  assert.deepEqual([first.error, first.logs.stdout], [undefined, ["4\n"]]);
  assert.equal((await run("path.join(process.cwd(), `${process.env.A}${await twice(21) as number}`)", { envs: { A: "a" } })).text, "/home/user/a42");
  assert.equal((await run("const bad: any = null; bad.field")).error.name, "TypeError");

  const context = await sandbox.createCodeContext({ language: "typescript", cwd: "/tmp" });
  assert.equal((await sandbox.runCode("const here: string = process.cwd(); `${here} ${typeof twice}`", { context })).text, "/tmp undefined");
});
