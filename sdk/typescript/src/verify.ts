// Holding a result against its receipt, and the receipt against the request.

import { either, newDecoder, sha256 } from "./bytes.js";
import { VerificationError } from "./errors.js";
import { digest, Members, parse } from "./json.js";
import type { Exit, ProcessBody } from "./process-types.js";
import { Keys, open } from "./receipt.js";
import { normalized } from "./routes.js";
import type { Limits, OutputFile, Receipt, RequestBody, Result } from "./types.js";

export interface Demands {
  /** The body that was sent, which the receipt must answer exactly, in `sandbox` or else as a one-shot. */
  request?: RequestBody;
  sandbox?: string;
  /** The variables that the sandbox was made with. */
  sandboxEnv?: Record<string, string>;
  subject?: string;
  fresh?: boolean;
  /** A new process that loaded no saved variables. Its sandbox's files were still inputs. */
  selfContained?: boolean;
}

const signedIfPresent = ["exit_code", "signal", "truncated", "limit_hit", "generation", "rolled_back"] as const;

/**
 * Returns the result in a JSON document, if a trusted key signed every field of it.
 * Without `demands.request`, it may be the answer to anyone's request.
 */
export async function verify(json: string, key: Keys | string, demands: Demands = {}): Promise<Result> {
  const { plain, exact } = parse(json);
  const result = new Members("", exact);
  const receipt = await open(result.nested("receipt"), await Keys.from(key));
  result.require(receipt.kind === "execution", "receipt", `records a ${receipt.kind}, which has no result`);
  await checkObserved(result, receipt);
  await checkReported(result, receipt);
  const files = await checkFiles(result, receipt);
  result.end();
  await checkDemands(demands, receipt);
  return { ...(plain as Result), files, receipt, json };
}

export interface ProcessDemands extends Pick<Demands, "sandbox" | "sandboxEnv" | "subject"> {
  /** The body that started it. */
  request?: ProcessBody;
}

/** Returns how a process ended, if a trusted key signed that. */
export async function verifyProcess(json: string, key: Keys | string, { request, ...place }: ProcessDemands = {}): Promise<Exit> {
  const reply = new Members("", parse(json).exact);
  const receipt = await open(reply.nested("receipt"), await Keys.from(key));
  reply.require(receipt.kind === "process_end", "receipt", `records a ${receipt.kind}, not the end of a process`);
  const { process: id, status, exit_code, signal, limit_hit, reason, output_left_open, network } = receipt.observed;
  const ending = { id, status, exit_code, signal, limit_hit, reason, output_left_open };
  for (const [name, signed] of Object.entries(ending)) {
    if (signed === undefined) reply.require(!reply.left.has(name), name);
    else reply.equal(name, signed);
  }
  reply.require((await digest(reply.left.get("network") ?? [])) === (await digest(network ?? [])), "network");
  if (request) await checkCommand(request, receipt.requested);
  await checkDemands(place, receipt);
  return { ...ending, network, receipt, json } as Exit;
}

async function checkCommand(sent: ProcessBody, asked: Receipt["requested"]): Promise<void> {
  demand("nonce", (asked.nonce ?? "") === (sent.nonce ?? ""));
  demand("command", asked.code_sha256 === (await sha256(sent.command ?? "")));
  demand("argv", asked.arguments_sha256 === (sent.argv?.length ? await digest(["", ...sent.argv]) : undefined));
  demand("env", asked.variables_sha256 === (await digest(sent.env ?? {})));
  demand("cwd", (asked.cwd ?? "") === (sent.cwd ?? ""));
  demand("terminal", asked.verb === (sent.terminal ? "terminal" : undefined));
  demand("timeout", !sent.timeout_seconds || (asked.limits?.timeout_seconds ?? Infinity) <= sent.timeout_seconds);
}

async function checkObserved(result: Members, { execution, observed }: Receipt): Promise<void> {
  result.equal("id", execution);
  result.equal("status", observed.status);
  result.equal("usage", observed.usage);
  result.equal("state_lost", observed.state_lost ?? false);
  for (const name of signedIfPresent) {
    if (name in observed) result.equal(name, observed[name]);
  }
  for (const name of ["stdout", "stderr"] as const) {
    const [text, twin, signed] = [result.text(name), `${name}_base64`, observed[`${name}_sha256`]];
    if ((await sha256(text)) === signed) continue;
    result.require(result.left.has(twin), name);
    const raw = result.binary(twin);
    result.require((await sha256(raw)) === signed, twin);
    result.require(newDecoder().decode(raw) === text, name);
  }
  for (const [name, signed] of Object.entries(observed.others ?? {})) {
    result.require((await digest(result.take(name))) === signed, name);
  }
}

async function checkReported(result: Members, { reported }: Receipt): Promise<void> {
  if (reported?.value_sha256) {
    result.require((await digest(result.take("value"))) === reported.value_sha256, "value");
  }
  const [displays, signed] = [result.items("displays"), reported?.displays_sha256 ?? []];
  result.require(displays.length === signed.length, "displays");
  for (const [i, display] of displays.entries()) {
    if ((await digest(display)) !== signed[i]) throw new VerificationError(`displays[${i}]`);
  }
  if (reported?.error) {
    const error = result.nested("error");
    error.equal("name", reported.error.name);
    for (const name of ["message", "traceback"] as const) {
      error.require((await sha256(error.text(name))) === reported.error[`${name}_sha256`], name);
    }
    error.end();
  }
}

async function checkFiles(result: Members, { observed }: Receipt): Promise<OutputFile[]> {
  const [listed, signed] = [result.items("files"), observed.files ?? []];
  result.require(listed.length === signed.length, "files");
  const files: OutputFile[] = [];
  for (const [i, { omitted, ...info }] of signed.entries()) {
    const file = new Members(`files[${i}]`, listed[i]);
    for (const name of ["path", "size", "sha256"] as const) file.equal(name, info[name]);
    if (omitted) {
      file.equal("omitted", true);
      files.push(info);
    } else {
      const content = file.binary("content_base64");
      file.require((await sha256(content)) === info.sha256, "content_base64");
      files.push({ ...info, content });
    }
    file.end();
  }
  return files;
}

function demand(name: string, met: boolean): void {
  if (!met) throw new VerificationError(name, "in the receipt is not what was sent");
}

async function checkDemands(demands: Demands, { requested, observed }: Receipt): Promise<void> {
  const { request, sandbox = "", sandboxEnv, subject, fresh, selfContained } = demands;
  if (request) await checkRequest(request, requested);
  demand("subject", subject === undefined || (requested.subject ?? "") === subject);
  if (request || sandbox) demand("sandbox", (requested.sandbox ?? "") === sandbox);
  if (sandboxEnv || (request && !sandbox)) {
    const madeWith = Object.keys(sandboxEnv ?? {}).length > 0 ? await digest(sandboxEnv) : undefined;
    demand("sandbox_env", requested.sandbox_variables_sha256 === madeWith);
  }
  for (const part of request && !sandbox ? (["allow", "secrets"] as const) : []) {
    demand("network", (requested.network?.[part] ?? []).every((item) => request?.network?.[part]?.includes(item)));
  }
  if ((fresh || (request && !sandbox && !request.network?.allow?.length && !observed.tool_calls)) && !observed.fresh) {
    throw new VerificationError("fresh", "was demanded, but earlier code, a connection or a tool may have shaped it");
  }
  if (selfContained && (!["none", "files", "variables"].includes(requested.state ?? "") || observed.inherited)) {
    throw new VerificationError("self_contained", "was demanded, but the call had the variables of earlier calls");
  }
}

async function checkRequest(sent: RequestBody, asked: Receipt["requested"]): Promise<void> {
  const { filename = "", args = [], files = [] } = sent;
  demand("nonce", (asked.nonce ?? "") === (sent.nonce ?? ""));
  demand("code", asked.code_sha256 === (await sha256(either(sent.code, sent.code_base64))));
  demand("stdin", asked.stdin_sha256 === (await sha256(either(sent.stdin, sent.stdin_base64))));
  demand("env", asked.variables_sha256 === (await digest(sent.env ?? {})));
  demand("args", asked.arguments_sha256 === (filename || args.length ? await digest([filename, ...args]) : undefined));
  demand("cwd", (asked.cwd ?? "") === (sent.cwd ?? ""));
  demand("verb", asked.verb === undefined);
  const tools = (sent.tools ?? []).map((tool) => [tool.name, tool.description ?? "", tool.parameters ?? null, tool.async ?? false]);
  demand("tools", asked.tools_sha256 === (tools.length > 0 ? await digest(tools) : undefined));
  demand("language", asked.language === (sent.language || "python"));
  demand("environment", !sent.environment || asked.environment === sent.environment);
  const inputs = new Map(asked.files?.map((file) => [file.path, file.sha256]));
  demand("files", inputs.size === files.length);
  for (const file of files) {
    const path = normalized(file.path);
    demand("files", inputs.get(path) === (await sha256(either(file.content, file.content_base64))) && inputs.delete(path));
  }
  for (const [name, limit] of Object.entries(sent.limits ?? {})) {
    demand("limits", !limit || (asked.limits?.[name as keyof Limits] ?? Infinity) <= limit);
  }
}
