// Runs code that calls a tool, through each server that is named, and prints what came of it.

import { Client } from "@sealbox/sdk";

for (const url of process.argv.slice(2)) {
  const run = new Client({ url }).run("print(echo(text='asked'))", { tools: { echo: () => "given" } });
  console.log(await run.then((result) => result.stdout.trim(), (error) => error.name));
}
