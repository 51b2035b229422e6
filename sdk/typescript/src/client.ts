import { type ClientOptions, Connection } from "./connection.js";
import { Problem, problemOf, TransportError, VerificationError } from "./errors.js";
import { chunksOf, events, transported } from "./execution.js";
import { install, type InstallOptions } from "./install.js";
import { grade, type GradeOptions, type Grading } from "./grading.js";
import { bodyOf, save } from "./local.js";
import { type ActivityReport, type Period, type UsageReport, withPeriod } from "./operators.js";
import { pack } from "./pack.js";
import { exec, Process, start } from "./process.js";
import type { Command, CommandResult, ExecOptions, FileChange, ProcessInfo, StartOptions } from "./process-types.js";
import { checkChain, openReceipt, parentOf } from "./receipt.js";
import { fileRoute, route, withMetadata, withQuery } from "./routes.js";
import type { ArchiveInfo, Content, Entry, Environment, FileInfo, LocalPath, OpenFile, Receipt, Result } from "./types.js";
import type { CopyOptions, RunOptions, SandboxInfo, SandboxOptions, SandboxPath, SnapshotInfo } from "./types.js";
import { unpack } from "./unpack.js";

/** A sealbox server. */
export class Client {
  readonly #connection: Connection;

  constructor(options: ClientOptions = {}) {
    this.#connection = new Connection(options);
  }

  /** Runs code in a fresh one-shot sandbox. */
  run(code: string | Uint8Array, options: RunOptions = {}): Promise<Result> {
    return this.#connection.execute({}, code, options);
  }

  /** Judges a solution by tests or cases that it cannot reach. */
  grade(code: string, options: GradeOptions): Promise<Grading> {
    return grade(this.#connection, code, options);
  }

  /** Makes a sandbox that keeps its files. `state` can have it keep variables too, or its whole interpreter. */
  async createSandbox({ ttlSeconds, ...rest }: SandboxOptions = {}): Promise<Sandbox> {
    const env = JSON.parse(JSON.stringify(rest.env ?? {})) as Record<string, string>; // as it is sent
    const { id } = await this.#connection.json<SandboxInfo>("POST", "/sandboxes", { ...rest, ttl_seconds: ttlSeconds });
    return new Sandbox(this.#connection, id, rest.snapshot ? undefined : env); // a snapshot adds its own
  }

  /** Returns a handle on a sandbox that exists. */
  sandbox(id: string): Sandbox {
    return new Sandbox(this.#connection, id);
  }

  /** Lists your sandboxes, or those whose metadata has all of the given pairs. */
  sandboxes({ metadata }: { metadata?: Record<string, string> } = {}): AsyncGenerator<SandboxInfo> {
    return this.#connection.pages(withMetadata("/sandboxes", metadata), "sandboxes");
  }

  /** Lists your snapshots, or those whose metadata has all of the given pairs. */
  snapshots({ metadata }: { metadata?: Record<string, string> } = {}): AsyncGenerator<SnapshotInfo> {
    return this.#connection.pages(withMetadata("/snapshots", metadata), "snapshots");
  }

  async snapshot(id: string): Promise<SnapshotInfo> {
    return this.#connection.json("GET", route("snapshots", id));
  }

  async deleteSnapshot(id: string): Promise<void> {
    await this.#connection.text("DELETE", route("snapshots", id));
  }

  async environments(): Promise<Environment[]> {
    return (await this.#connection.json<{ environments: Environment[] }>("GET", "/environments")).environments;
  }

  /** Ends a running call, given the id that onStarted got. */
  async cancel(execution: string): Promise<void> {
    await this.#connection.text("POST", route("executions", execution, "cancel"));
  }

  async receipt(id: string): Promise<Receipt> {
    return this.#fetchReceipt(route("receipts", id), (receipt) => receipt.id === id);
  }

  async executionReceipt(execution: string): Promise<Receipt> {
    return this.#fetchReceipt(route("executions", execution, "receipt"), (receipt) => receipt.execution === execution);
  }

  /** Lists your receipts, oldest first, and verifies each. That cannot show that none was left out. */
  async *receipts(period: Period = {}): AsyncGenerator<Receipt> {
    for await (const envelope of this.#connection.pages(withPeriod("/receipts", period), "receipts")) {
      yield await openReceipt(JSON.stringify(envelope), await this.#connection.keys());
    }
  }

  /** Reports your sandboxes and running calls, or for an administrator all of the tenant's. */
  async activity(): Promise<ActivityReport> {
    return this.#connection.json("GET", "/activity");
  }

  /** Reports your totals, or for an administrator those of each of the tenant's subjects. */
  async usage(period: Period = {}): Promise<UsageReport> {
    return this.#connection.json("GET", withPeriod("/usage", period));
  }

  /** Returns the verified chain that ends in `last`, oldest first: all that could have shaped a result. A fork's begins with its parent's. */
  async history(last: Receipt): Promise<Receipt[]> {
    const chain = [last];
    for (let receipt = last, before; (before = receipt.observed.previous ?? parentOf(receipt)); chain.push(receipt)) {
      receipt = await this.receipt(before);
    }
    checkChain(chain.reverse());
    return chain;
  }

  async #fetchReceipt(path: string, wanted: (receipt: Receipt) => boolean): Promise<Receipt> {
    const receipt = await openReceipt(await this.#connection.text("GET", path), await this.#connection.keys());
    if (!wanted(receipt)) throw new VerificationError("receipt", "is not the one asked for");
    return receipt;
  }
}

/** A sandbox that is kept between calls. Get one from a Client. */
export class Sandbox {
  readonly #connection: Connection;
  readonly #route: string;
  /** What its receipts must name, if that is known. */
  readonly #env: Record<string, string> | undefined;

  constructor(
    connection: Connection,
    readonly id: string,
    env?: Record<string, string>,
  ) {
    this.#env = env;
    this.#connection = connection;
    this.#route = route("sandboxes", id);
  }

  run(code: string | Uint8Array, options: RunOptions = {}): Promise<Result> {
    return this.#connection.execute({ sandbox: this.id, sandboxEnv: this.#env }, code, options);
  }

  /** Runs a line for bash, or a program and its arguments, to its end. */
  exec(command: Command, options: ExecOptions = {}): Promise<CommandResult> {
    return exec(this.#connection, this.#place(), command, options);
  }

  /** Starts a command that runs on beside the cells, whatever becomes of this client. */
  start(command: Command, options: StartOptions = {}): Promise<Process> {
    return start(this.#connection, this.#place(), command, options);
  }

  /** Installs packages, or throws an InstallError. The sandbox needs the rule `@pypi`, or `@npm`. */
  install(packages: string | string[], options: InstallOptions = {}): Promise<Result> {
    return install(this, packages, options);
  }

  /** Returns a handle on a process that exists. */
  process(id: string): Process {
    return new Process(this.#connection, this.#place(), id);
  }

  /** Lists those that run or have ended lately, oldest first. */
  async processes(): Promise<ProcessInfo[]> {
    return (await this.#connection.json<{ processes: ProcessInfo[] }>("GET", `${this.#route}/processes`)).processes;
  }

  /** Returns an expiring link to a port, for a browser. On a server without previews it is `portUrl`. */
  async url(port: number, { ttlSeconds }: { ttlSeconds?: number } = {}): Promise<string> {
    try {
      return (await this.#connection.json<{ url: string }>("POST", `${this.#route}/previews`, { port, ttl_seconds: ttlSeconds })).url;
    } catch (error) {
      if (!(error instanceof Problem && error.detail.includes("--preview-domain"))) throw error;
      console.warn(`sealbox: this URL needs the token, so a browser cannot open it: ${error.detail}`);
      return this.portUrl(port);
    }
  }

  /** Returns where the API serves a port, to HTTP and WebSocket clients that send the token. */
  portUrl(port: number, path = "/"): string {
    const root = new URL(`${this.#connection.base}${this.#route}${route("ports", String(port))}/`).href;
    const { href } = new URL(root + path.replace(/^\//, ""));
    // Such a path, as from a link in the guest's page, would take the token to another route of the API.
    if (!href.startsWith(root)) throw new TypeError(`the path ${JSON.stringify(path)} leads out of the port`);
    return href;
  }

  /** Sends a request to a port, and returns the reply whatever its status. No receipt covers it. */
  async fetch(port: number, path = "/", init: RequestInit = {}): Promise<Response> {
    const response = await this.#connection.request(this.portUrl(port, path), { ...init, redirect: "manual" });
    if (response.headers.has("Sealbox-Port")) return response;
    throw problemOf(await transported(response.text()), response.status, response.headers.get("Retry-After"));
  }

  /** Returns once a port answers an OPTIONS request, with any status. */
  async waitForPort(port: number, { timeoutSeconds = 30 }: { timeoutSeconds?: number } = {}): Promise<void> {
    const deadline = performance.now() + timeoutSeconds * 1000;
    for (let pause = 10; ; pause = Math.min(pause * 1.5, 250)) {
      try {
        const signal = AbortSignal.timeout(Math.ceil(Math.max(timeoutSeconds, 1) * 1000));
        return await (await this.fetch(port, "/", { method: "OPTIONS", signal })).body?.cancel();
      } catch (error) {
        if (!(error instanceof Problem && error.code === "port_unreachable")) throw error;
        if (performance.now() > deadline) throw new DOMException(`nothing answered on port ${port} in ${timeoutSeconds} s`, "TimeoutError");
      }
      await new Promise((resolve) => setTimeout(resolve, pause));
    }
  }

  /** Gives the changes in a folder, or the workspace, from when it resolves until the loop is left or `signal` aborts. */
  async watch(path?: SandboxPath, { recursive, signal }: { recursive?: boolean; signal?: AbortSignal } = {}): Promise<AsyncGenerator<FileChange>> {
    const { body } = await this.#connection.send("GET", withQuery(`${this.#route}/watch`, { path, recursive: String(recursive === true) }), { signal });
    return (async function* () {
      for await (const [event, data] of events(body ?? new Blob().stream(), signal)) {
        if (event === "problem") throw problemOf(data);
        if (event === "change") yield JSON.parse(data) as FileChange;
      }
      throw new TransportError("the server ended the watch");
    })();
  }

  info(): Promise<SandboxInfo> {
    return this.#connection.json("GET", this.#route);
  }

  /** Makes the sandbox end that long from now. */
  setTtl(seconds: number): Promise<SandboxInfo> {
    return this.#connection.json("PATCH", this.#route, { ttl_seconds: seconds });
  }

  /** Stops the sandbox where it stands, and saves it. `resume` or the next call wakes it. */
  pause(): Promise<SandboxInfo> {
    return this.#connection.json("POST", `${this.#route}/pause`);
  }

  resume(): Promise<SandboxInfo> {
    return this.#connection.json("POST", `${this.#route}/resume`);
  }

  /** Makes sandboxes that begin with this one's files and variables. */
  async fork(count = 1, { ttlSeconds, ...rest }: CopyOptions = {}): Promise<Sandbox[]> {
    const body = { ...rest, count, ttl_seconds: ttlSeconds };
    const { sandboxes } = await this.#connection.json<{ sandboxes: SandboxInfo[] }>("POST", `${this.#route}/forks`, body);
    return sandboxes.map(({ id }) => new Sandbox(this.#connection, id, this.#env));
  }

  /** Keeps the files and variables as they are now, past the sandbox's end, for `createSandbox({ snapshot })`. */
  snapshot({ ttlSeconds, ...rest }: CopyOptions = {}): Promise<SnapshotInfo> {
    return this.#connection.json("POST", `${this.#route}/snapshots`, { ...rest, ttl_seconds: ttlSeconds });
  }

  /** Ends the sandbox, if it has not ended already. */
  async delete(): Promise<void> {
    await this.#connection.text("DELETE", this.#route).catch((error: unknown) => {
      if (!(error instanceof Problem && error.code === "not_found")) throw error;
    });
  }

  /** Lists the files below a folder, or in the workspace. With `all`, it lists folders and links too. */
  files({ path, all }: { path?: SandboxPath; all?: boolean } = {}): AsyncGenerator<Entry> {
    return this.#connection.pages(withQuery(`${this.#route}/files`, { path, all: all ? "true" : undefined }), "files");
  }

  /** Writes a file. All but text and bytes is streamed. Without `mode`, a file keeps its own. */
  async write(path: SandboxPath, content: Content, { mode }: { mode?: number } = {}): Promise<FileInfo> {
    if (mode !== undefined && (mode & 0o777) !== mode) throw new TypeError(`the mode ${JSON.stringify(mode)} is not one such as 0o755`);
    return this.#connection.put(withQuery(this.#file(path), { mode: mode?.toString(8).padStart(3, "0") }), await bodyOf(content));
  }

  async read(path: SandboxPath): Promise<Uint8Array> {
    return new Uint8Array(await transported(new Response(await this.stream(path)).arrayBuffer()));
  }

  /** Reads a file in pieces. They are not signed: a result has the digests of the files that it made. */
  async stream(path: SandboxPath): Promise<ReadableStream<Uint8Array>> {
    return this.#connection.stream(this.#file(path));
  }

  /** Streams a file to a local path, which is replaced once all has come, or to an open file. Needs Node.js. */
  async download(path: SandboxPath, to: LocalPath | OpenFile): Promise<void> {
    await save(chunksOf(await this.stream(path)), to);
  }

  /** Merges what a local folder holds into a folder of the sandbox, or the workspace, all or nothing. Needs Node.js. */
  uploadDir(local: LocalPath, path?: SandboxPath): Promise<ArchiveInfo> {
    return pack(local, (archive) => this.#connection.put(this.#archive(path), archive));
  }

  /** Merges what a folder of the sandbox, or the workspace, holds into a local folder, and nowhere else. Needs Node.js. */
  async downloadDir(local: LocalPath, path?: SandboxPath): Promise<void> {
    await unpack(chunksOf(await this.#connection.stream(this.#archive(path))), local);
  }

  async remove(path: SandboxPath): Promise<void> {
    await this.#connection.text("DELETE", this.#file(path));
  }

  #place(): { sandbox: string; sandboxEnv?: Record<string, string>; subject?: string } {
    return { sandbox: this.id, sandboxEnv: this.#env, subject: this.#connection.subject };
  }

  #file(path: SandboxPath): string {
    return this.#route + fileRoute(path);
  }

  #archive(path?: SandboxPath): string {
    return withQuery(`${this.#route}/archive`, { path });
  }
}
