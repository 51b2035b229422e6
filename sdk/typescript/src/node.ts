import type { LocalPath } from "./types.js";

interface Builtins {
  crypto: typeof import("node:crypto");
  fs: typeof import("node:fs");
  "fs/promises": typeof import("node:fs/promises");
  path: typeof import("node:path");
  "stream/web": typeof import("node:stream/web");
  url: typeof import("node:url");
}

/** Loads a module of Node.js when it is needed, by a name that bundlers do not follow. All else then works in a browser. */
export function builtin<Name extends keyof Builtins>(name: Name): Promise<Builtins[Name]> {
  const specifier = `node:${name}`;
  return import(/* webpackIgnore: true */ /* @vite-ignore */ specifier) as Promise<Builtins[Name]>;
}

export const pathOf = async (local: LocalPath): Promise<string> =>
  typeof local === "string" ? local : (await builtin("url")).fileURLToPath(local);
