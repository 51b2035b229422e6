import type { Sandbox } from "./client.js";
import { SealboxError } from "./errors.js";
import type { Result, RunOptions } from "./types.js";

export interface InstallOptions extends Pick<RunOptions, "limits" | "signal"> {
  /** pip by default. */
  manager?: "pip" | "npm";
}

/** Packages were not installed. `result` is the installer's, if it ran. */
export class InstallError extends SealboxError {
  override name = "InstallError";

  constructor(
    message: string,
    readonly result?: Result,
  ) {
    super(message);
  }
}

const rules = new Map([["pip", "@pypi"], ["npm", "@npm"]]);

export async function install(sandbox: Sandbox, packages: string | string[], { manager = "pip", ...options }: InstallOptions): Promise<Result> {
  const rule = rules.get(manager);
  const args = [packages].flat();
  if (!rule) throw new TypeError(`the manager is pip or npm, not ${JSON.stringify(manager)}`);
  if (args.length === 0) throw new TypeError("install() takes one package or more");
  if (!(await sandbox.info()).network?.allow?.includes(rule)) {
    throw new InstallError(`${manager} needs a sandbox that was made with network: { allow: ["${rule}"] }`);
  }
  const result = await sandbox.run(`${manager} install -- "$@"`, { ...options, language: "bash", args, inlineFiles: false });
  if (result.status !== "ok") throw new InstallError(`${manager} ended as ${result.status}: ${result.stderr.slice(-2000).trim()}`, result);
  return result;
}
