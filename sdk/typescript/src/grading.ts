// Gradings: the request, and its verified answer.

import { either, hex, sha256, toBase64 } from "./bytes.js";
import type { Connection } from "./connection.js";
import { VerificationError } from "./errors.js";
import { transported } from "./execution.js";
import { digest, Members, parse } from "./json.js";
import { Keys, open } from "./receipt.js";
import { normalized } from "./routes.js";
import type { Limits, Receipt, Result, RunOptions } from "./types.js";

/** Give `tests` and `names`, or `cases`. */
export interface GradeOptions extends Pick<RunOptions, "language" | "environment" | "files" | "limits" | "nonce" | "signal"> {
  tests?: string;
  names?: string[];
  testFiles?: RunOptions["files"];
  cases?: { stdin?: string; stdout: string }[];
  compare?: "tokens" | "exact" | "numbers";
  stopOnFail?: boolean;
}

interface SentFile {
  path: string;
  content?: string;
  content_base64?: string;
}

export interface GradeBody extends Omit<GradeOptions, "files" | "testFiles" | "stopOnFail" | "signal"> {
  code: string;
  files?: SentFile[];
  test_files?: SentFile[];
  stop_on_fail?: boolean;
}

export interface CaseResult {
  verdict: "passed" | "wrong_answer" | "error" | "timeout" | "out_of_memory";
  /** It was the tests that broke. */
  fault?: "tests";
  message?: string;
  difference?: { line: number; expected: string; got: string };
  usage: Result["usage"];
}

export interface Grading {
  id: string;
  verdict: "passed" | "failed";
  passed: number;
  total: number;
  cases: CaseResult[];
  salt: string;
  receipt: Receipt;
  /** As it came, for `sealbox verify`. */
  json: string;
}

function listOf(files: RunOptions["files"] = {}): SentFile[] {
  return Object.entries(files).map(([path, data]) => (typeof data === "string" ? { path, content: data } : { path, content_base64: toBase64(data) }));
}

export async function grade(connection: Connection, code: string, options: GradeOptions): Promise<Grading> {
  const { files, testFiles, stopOnFail, signal, nonce, ...rest } = options; // the server refuses what it does not know
  const body = JSON.stringify({
    ...{ ...rest, code, files: listOf(files), test_files: listOf(testFiles), stop_on_fail: stopOnFail },
    nonce: nonce || hex(crypto.getRandomValues(new Uint8Array(16))),
  });
  const response = await connection.send("POST", "/gradings", { body, signal, headers: { "Content-Type": "application/json" } });
  const json = await transported(response.text(), signal);
  return verifyGrading(json, await connection.keys(), { request: JSON.parse(body) as GradeBody, subject: connection.subject });
}

/** Returns the grading in a JSON document, if a trusted key signed all of it. `request` is the body that was sent. */
export async function verifyGrading(json: string, key: Keys | string, demands: { request?: GradeBody; subject?: string } = {}): Promise<Grading> {
  const { plain, exact } = parse(json);
  const reply = new Members("", exact);
  const receipt = await open(reply.nested("receipt"), await Keys.from(key));
  reply.require(receipt.kind === "grading", "receipt", `records a ${receipt.kind}, not a grading`);
  if ((await digest(reply.left)) !== receipt.observed.grading?.reply_sha256) throw new VerificationError("");
  const grading = { ...(plain as Grading), receipt, json };
  if (demands.request) await checkRequest(demands.request, receipt.requested, grading.salt);
  demand("subject", demands.subject === undefined || (receipt.requested.subject ?? "") === demands.subject);
  return grading;
}

function demand(name: string, met: boolean): void {
  if (!met) throw new VerificationError(name, "in the receipt is not what was sent");
}

function digestsOf(files: SentFile[] = []): Promise<[string, string][]> {
  return Promise.all(files.map(async (file): Promise<[string, string]> => [file.path, await sha256(either(file.content, file.content_base64))]));
}

async function checkRequest(sent: GradeBody, asked: Receipt["requested"], salt: string): Promise<void> {
  const cases = (sent.cases ?? []).map(({ stdin, stdout }) => [stdin ?? "", stdout]);
  const checks = [salt, sent.tests ?? "", sent.names ?? [], await digestsOf(sent.test_files), cases, sent.compare ?? "", sent.stop_on_fail ?? false];
  demand("nonce", (asked.nonce ?? "") === (sent.nonce ?? ""));
  demand("code", asked.code_sha256 === (await sha256(sent.code)));
  demand("tests", asked.tests_sha256 === (await digest(checks)));
  demand("language", asked.language === (sent.language || "python"));
  demand("environment", !sent.environment || asked.environment === sent.environment);
  const inputs = new Map((await digestsOf(sent.files)).map(([path, sum]) => [normalized(path), sum]));
  demand("files", (await digest(inputs)) === (await digest(new Map(asked.files?.map((file) => [file.path, file.sha256])))));
  for (const [name, limit] of Object.entries(sent.limits ?? {})) {
    demand("limits", !limit || (asked.limits?.[name as keyof Limits] ?? Infinity) <= limit);
  }
}
