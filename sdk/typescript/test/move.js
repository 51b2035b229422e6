// Moves folders for test/cli/folders_linux_test.go: `move.js [upload|download SANDBOX LOCAL]...`.

import { Client } from "@sealbox/sdk";

const client = new Client();
for (const words = process.argv.slice(2); words.length > 0; ) {
  const [verb, sandbox, local] = words.splice(0, 3);
  const moving = client.sandbox(sandbox)[`${verb}Dir`](local, "/tmp/a b");
  console.log(await moving.then((answer) => ["ok", ...(answer?.skipped ?? [])].join(" "), String));
}
