// One call: its request, and a reader of its answer.

import { type Bytes, compare, concat, either, hex, newDecoder, sha256, toBase64 } from "./bytes.js";
import { problemOf, TransportError, VerificationError } from "./errors.js";
import { describeTools, type ToolRunner } from "./tools.js";
import type { Bundle, RequestBody, Result, RunOptions } from "./types.js";

const known: Record<keyof RunOptions, 0> = {
  ...{ language: 0, environment: 0, stdin: 0, files: 0, env: 0, cwd: 0, filename: 0, args: 0, limits: 0, nonce: 0, inlineFiles: 0 },
  ...{ network: 0, tools: 0, ifGeneration: 0, idempotencyKey: 0, signal: 0, onStarted: 0, onStdout: 0, onStderr: 0, onDisplay: 0 },
};

function twin(name: string, data: string | Uint8Array | undefined): object {
  return data instanceof Uint8Array ? { [`${name}_base64`]: toBase64(data) } : { [name]: data };
}

export async function requestBody(code: string | Uint8Array, options: RunOptions): Promise<RequestBody> {
  const { language, environment, env, cwd, filename, args, limits, idempotencyKey } = options;
  // Plain JavaScript has no compiler to catch a limit in the wrong place.
  const unknown = Object.keys(options).find((name) => !Object.hasOwn(known, name));
  if (unknown) throw new TypeError(`run has no option ${JSON.stringify(unknown)}`);
  // The repeat of an idempotent call must be the same request.
  const nonce = options.nonce || (idempotencyKey ? await sha256(idempotencyKey) : hex(crypto.getRandomValues(new Uint8Array(16))));
  const body = {
    ...{ code: "", language, environment, env, cwd, filename, args, limits, nonce },
    ...twin("code", code),
    ...twin("stdin", options.stdin),
    files: Object.entries(options.files ?? {}).map(([path, content]) => ({ path, ...twin("content", content) })),
    network: options.network,
    inline_files: options.inlineFiles,
    if_generation: options.ifGeneration,
    tools: describeTools(options.tools),
  };
  // A copy is exactly what is sent, whatever the caller does to its options meanwhile.
  return JSON.parse(JSON.stringify(body)) as RequestBody;
}

/** Passes output on as text, and remembers it, to hold it against the signed result. */
class Relay {
  readonly #passed: Bytes[] = [];
  readonly #decoder = newDecoder();

  constructor(private readonly callback?: (text: string) => void) {}

  add(raw: Bytes, more = true): void {
    if (!this.callback) return;
    this.#passed.push(raw);
    const text = this.#decoder.decode(raw, { stream: more });
    if (text) this.callback(text);
  }

  finish(name: string, signed: Bytes): void {
    const passed = concat(this.#passed);
    if (compare(passed, signed.subarray(0, passed.length)) !== 0) {
      throw new VerificationError(name, "was streamed with other content than was signed");
    }
    this.add(signed.subarray(passed.length), false);
  }
}

/** Reads an answer, streamed or not, and has `verify` check the result in it. */
export async function readResult(response: Response, options: RunOptions, tools: ToolRunner, verify: (json: string) => Promise<Result>): Promise<Result> {
  const relays = { stdout: new Relay(options.onStdout), stderr: new Relay(options.onStderr) };
  let json: string | undefined;
  let execution = "";
  if (response.body && response.headers.get("Content-Type")?.startsWith("text/event-stream")) {
    for await (const [event, data] of events(response.body, options.signal)) {
      if (event === "problem") throw problemOf(data);
      if (event === "result") json = data;
      if (event === "started") execution = (JSON.parse(data) as { id: string }).id;
      if (event === "started") options.onStarted?.(execution);
      if (event === "tool_call") await tools.start(execution, data);
      if (event === "display") options.onDisplay?.(JSON.parse(data) as Bundle);
      if (event === "stdout" || event === "stderr") {
        const chunk = JSON.parse(data) as { text: string; base64?: string };
        relays[event].add(either(chunk.text, chunk.base64));
      }
    }
  } else {
    json = await transported(response.text(), options.signal);
  }
  if (json === undefined) throw new TransportError("the stream ended without a result");
  const result = await verify(json);
  await tools.check(result.receipt);
  relays.stdout.finish("stdout", either(result.stdout, result.stdout_base64));
  relays.stderr.finish("stderr", either(result.stderr, result.stderr_base64));
  return result;
}

/** Turns a failure of the network, but not an abort, into a TransportError. */
export function transported<T>(work: Promise<T>, signal?: AbortSignal | null): Promise<T> {
  return work.catch((cause: unknown) => {
    signal?.throwIfAborted();
    throw new TransportError(`cannot talk to the server: ${String((cause as Error).cause ?? cause)}`, { cause });
  });
}

/** Yields an answer's body, and hangs up if the caller stops early. */
export async function* chunksOf(body: ReadableStream<Uint8Array>, signal?: AbortSignal): AsyncGenerator<Uint8Array> {
  const reader = body.getReader();
  try {
    for (let chunk; !(chunk = await transported(reader.read(), signal)).done; ) yield chunk.value;
  } finally {
    // If a callback threw, hanging up is what ends the call.
    await reader.cancel().catch(() => undefined);
  }
}

export async function* events(body: ReadableStream<Bytes>, signal?: AbortSignal): AsyncGenerator<[string, string]> {
  const decoder = newDecoder();
  let [pending, event] = ["", ""];
  let data: string[] = [];
  for await (const chunk of chunksOf(body, signal)) {
    const lines = decoder.decode(chunk, { stream: true }).split("\n");
    lines[0] = pending + (lines[0] ?? "");
    pending = lines.pop() ?? "";
    for (const line of lines) {
      if (line.startsWith("event:")) event = line.slice("event:".length).trim();
      else if (line.startsWith("data:")) data.push(line.slice("data:".length).trim());
      else if (line.trim() === "" && data.length > 0) {
        yield [event, data.join("\n")];
        data = [];
      }
    }
  }
}
