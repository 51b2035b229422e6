// Lets the MCP conformance suite load on Node 20. It imports fs.globSync, which
// came with Node 22, for a command that these tests do not run.
import fs from "node:fs";
import { register } from "node:module";

const module = (source) => `data:text/javascript,${encodeURIComponent(source)}`;

const withGlob = module(`
  export * from "node:fs";
  export function globSync() { throw new Error("globSync needs Node 22"); }`);

if (!fs.globSync) {
  register(module(`
    export const resolve = (name, context, next) =>
      next(name === "fs" && context.parentURL.includes("/conformance/") ? ${JSON.stringify(withGlob)} : name, context);`));
}
