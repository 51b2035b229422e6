// Takes a sandbox and servers. Through each it runs two commands, and prints their output or why they failed.

import { Client, SealboxError } from "@sealbox/sdk";

const [id, ...urls] = process.argv.slice(2);
for (const url of urls) {
  for (const [command, stdin] of [[["sh", "-c", "printf given; printf err >&2"]], ["cat; printf err >&2", "given"]]) {
    try {
      const result = await new Client({ url }).sandbox(id).exec(command, { stdin, timeoutSeconds: 20 });
      console.log(result.stdout, result.stderr);
    } catch (error) {
      if (!(error instanceof SealboxError)) throw error;
      console.log(error.name);
    }
  }
}
