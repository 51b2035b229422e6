// A command that runs in a sandbox, and running one to its end.

import { type Bytes, concat, hex, newDecoder, sha256, utf8 } from "./bytes.js";
import type { Connection } from "./connection.js";
import { Problem, TransportError, VerificationError } from "./errors.js";
import { chunksOf, transported } from "./execution.js";
import type { Command, CommandResult, ExecOptions, Exit, Log, LogOptions, ProcessBody, ProcessInfo, StartOptions, Stream } from "./process-types.js";
import { route, withQuery } from "./routes.js";
import { type ProcessDemands, verifyProcess } from "./verify.js";

const streams: Stream[] = ["stdout", "stderr"];
/** How long a start waits for a short command to end. */
const shortSeconds = 0.1;
/** Within the minute for which proxies commonly let a reply be silent. */
const pollSeconds = 30;
/** How long a caller that has aborted waits for its process to be killed. */
const killMilliseconds = 5000;

type Place = ProcessDemands & { sandbox: string };

/** Get one from `Sandbox.start` or `Sandbox.process`. */
export class Process {
  readonly #connection: Connection;
  /** What its receipt must name. */
  readonly #demands: Place;
  readonly #route: string;

  constructor(
    connection: Connection,
    demands: Place,
    readonly id: string,
  ) {
    this.#connection = connection;
    this.#demands = demands;
    this.#route = route("sandboxes", demands.sandbox, "processes", id);
  }

  info(): Promise<ProcessInfo> {
    return this.#connection.json("GET", this.#route);
  }

  /** Returns how it ended. If `signal` aborts first, the process runs on. */
  async wait({ signal }: { signal?: AbortSignal } = {}): Promise<Exit> {
    for (;;) {
      const response = await this.#connection.send("GET", `${this.#route}?wait=${pollSeconds}`, { signal });
      const end = await ending(this.#connection, this.#demands, this.id, await transported(response.text(), signal));
      if (end) return end;
    }
  }

  /**
   * Yields one stream, or both, up to the process's end, or with `follow: false` as far as it has come.
   * Output that the server no longer holds is an error; `offset: "held"` begins with what it has. It is not verified.
   */
  logs({ stream, offset = 0, follow = true, signal }: LogOptions = {}): AsyncGenerator<Log> {
    if (!stream && offset !== 0 && offset !== "held") throw new TypeError("an offset is in one stream: pass that too");
    return merged(signal, (stop) => (stream ? [stream] : streams).map((name) => this.#read(name, offset, follow, stop)));
  }

  async *#read(stream: Stream, offset: number | "held", follow: boolean, signal: AbortSignal): AsyncGenerator<Log> {
    const decoder = newDecoder();
    for (;;) {
      const query = { stream, follow: String(follow), offset: offset === "held" ? undefined : String(offset) };
      const response = await this.#connection.send("GET", withQuery(`${this.#route}/output`, query), { signal });
      const [began, first] = [performance.now(), Number(response.headers.get("Sealbox-Offset"))];
      offset = first;
      try {
        for await (const data of chunksOf(response.body ?? new Blob().stream(), signal)) {
          yield { stream, data, text: decoder.decode(data, { stream: true }), end: (offset += data.length) };
        }
        const text = decoder.decode();
        if (text) yield { stream, data: new Uint8Array(), text, end: offset };
        return;
      } catch (error) {
        // A connection that got somewhere may break. The next one reads on, or is told what was dropped.
        if (!(error instanceof TransportError) || (offset === first && performance.now() - began < 1000)) throw error;
      }
    }
  }

  /** Writes to its stdin, and waits while that is full. */
  async send(data: string | Uint8Array = "", { close, signal }: { close?: boolean; signal?: AbortSignal } = {}): Promise<void> {
    await this.#connection.send("POST", `${this.#route}/input?close=${close === true}`, { body: bytesOf(data), signal });
  }

  /** Sends its process group a signal, such as "TERM". */
  async signal(signal: string | number): Promise<void> {
    await this.#connection.text("POST", `${this.#route}/signal`, { signal: String(signal) });
  }

  /** Ends it, with all that it started. */
  kill(): Promise<void> {
    return this.signal("KILL");
  }

  async resize(cols: number, rows: number): Promise<void> {
    await this.#connection.text("POST", `${this.#route}/resize`, { cols, rows });
  }
}

const bytesOf = (data: string | Uint8Array): Bytes => (typeof data === "string" ? utf8(data) : new Uint8Array(data));

/** Yields the items of all sources as they come, and stops them all when it is left. */
async function* merged<T>(signal: AbortSignal | undefined, open: (stop: AbortSignal) => AsyncGenerator<T>[]): AsyncGenerator<T> {
  const stop = new AbortController();
  const follow = (): void => stop.abort(signal?.reason);
  const ready: (() => [AsyncGenerator<T>, IteratorResult<T>])[] = [];
  let wake = (): void => undefined;
  // Promise.race would keep every item for as long as a quiet source is awaited.
  const pull = (source: AsyncGenerator<T>): void => {
    void source
      .next()
      .then(
        (result) => ready.push(() => [source, result]),
        (error: unknown) => ready.push(() => { throw error; }),
      )
      .then(() => wake());
  };
  signal?.throwIfAborted();
  signal?.addEventListener("abort", follow);
  try {
    const sources = open(stop.signal);
    sources.forEach(pull);
    for (let left = sources.length; left > 0; ) {
      const [source, result] = ready.shift()?.() ?? [];
      if (!source || !result) await new Promise<void>((resolve) => (wake = resolve));
      else if (result.done) left--;
      else {
        pull(source);
        yield result.value;
      }
    }
  } finally {
    signal?.removeEventListener("abort", follow);
    stop.abort();
  }
}

async function ending(connection: Connection, demands: Place, id: string, json: string): Promise<Exit | undefined> {
  if ((JSON.parse(json) as ProcessInfo).status === "running") return undefined;
  const end = await verifyProcess(json, await connection.keys(), demands);
  if (end.id !== id) throw new VerificationError("id", "is that of another process");
  return end;
}

function bodyOf(command: Command, options: StartOptions, known: string[]): ProcessBody {
  const unknown = Object.keys(options).find((name) => !["cwd", "env", "timeoutSeconds", "nonce", ...known].includes(name));
  if (unknown) throw new TypeError(`there is no option ${JSON.stringify(unknown)}`);
  const { cwd, env, terminal, timeoutSeconds: timeout_seconds, closeStdin: close_stdin } = options;
  const nonce = options.nonce || hex(crypto.getRandomValues(new Uint8Array(16)));
  const body = { [typeof command === "string" ? "command" : "argv"]: command, cwd, env, terminal, timeout_seconds, close_stdin, nonce };
  // A copy is exactly what is sent, whatever the caller does to its options meanwhile.
  return JSON.parse(JSON.stringify(body)) as ProcessBody;
}

async function launch(connection: Connection, demands: Place, wait: number): Promise<[Process, string]> {
  const json = await connection.text("POST", `${route("sandboxes", demands.sandbox, "processes")}?wait=${wait}`, demands.request);
  return [new Process(connection, demands, (JSON.parse(json) as ProcessInfo).id), json];
}

export async function start(connection: Connection, place: Place, command: Command, options: StartOptions): Promise<Process> {
  return (await launch(connection, { ...place, request: bodyOf(command, options, ["terminal", "closeStdin"]) }, 0))[0];
}

export async function exec(connection: Connection, place: Place, command: Command, options: ExecOptions): Promise<CommandResult> {
  const { signal } = options;
  const stdin = bytesOf(options.stdin ?? "");
  const request = { ...bodyOf(command, options, ["stdin", "signal", "onStdout", "onStderr"]), close_stdin: stdin.length === 0, followed: true };
  const demands = { ...place, request };
  signal?.throwIfAborted();
  const stop = new AbortController();
  const follow = (): void => stop.abort(signal?.reason);
  signal?.addEventListener("abort", follow);
  // An abort must not lose the reply that says which process to kill.
  const starting = launch(connection, demands, stdin.length > 0 ? 0 : shortSeconds);
  try {
    const [process, reply] = await Promise.race([starting, aborted(stop.signal)]);
    if (stdin.length > 0) {
      process.send(stdin, { close: true, signal: stop.signal }).catch((error: unknown) => {
        // A command may end without reading its stdin. Its receipt says whether it did.
        if (!(error instanceof Problem && error.code === "conflict")) stop.abort(error);
      });
    }
    const end = await ending(connection, demands, process.id, reply);
    const output = await collect(process, end, { ...options, signal: stop.signal });
    return await checked(end ?? (await process.wait({ signal: stop.signal })), stdin, output);
  } catch (error) {
    const killed = starting.then(([process]) => process.kill());
    await Promise.race([killed, aborted(AbortSignal.timeout(killMilliseconds))]).catch(() => undefined);
    throw error;
  } finally {
    signal?.removeEventListener("abort", follow);
    stop.abort();
  }
}

function aborted(signal: AbortSignal): Promise<never> {
  return new Promise((_, reject) => signal.addEventListener("abort", () => reject(signal.reason as Error)));
}

async function collect(process: Process, end: Exit | undefined, options: ExecOptions): Promise<Record<Stream, Bytes>> {
  const nothing = await sha256("");
  const written = streams.filter((name) => end?.receipt.observed[`${name}_sha256`] !== nothing);
  const parts: Record<Stream, Uint8Array[]> = { stdout: [], stderr: [] };
  for await (const log of merged(options.signal, (signal) => written.map((stream) => process.logs({ stream, signal })))) {
    parts[log.stream].push(log.data);
    if (log.text) (log.stream === "stdout" ? options.onStdout : options.onStderr)?.(log.text);
  }
  return { stdout: concat(parts.stdout), stderr: concat(parts.stderr) };
}

async function checked(end: Exit, stdin: Bytes, output: Record<Stream, Bytes>): Promise<CommandResult> {
  const { requested, observed } = end.receipt;
  const endedFirst = requested.stdin_sha256 === (await sha256("")) && !observed.stdin_closed;
  if (requested.stdin_sha256 !== (await sha256(stdin)) && !endedFirst) throw new VerificationError("stdin", "in the receipt is not what was sent");
  for (const name of streams) {
    if ((await sha256(output[name])) !== observed[`${name}_sha256`]) throw new VerificationError(name);
  }
  const { stdout, stderr } = output;
  return { ...end, stdout: newDecoder().decode(stdout), stderr: newDecoder().decode(stderr), stdoutBytes: stdout, stderrBytes: stderr };
}
