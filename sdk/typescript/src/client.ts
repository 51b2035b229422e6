import { utf8 } from "./bytes.js";
import { Problem, problemOf, VerificationError } from "./errors.js";
import { chunksOf, readResult, requestBody, transported } from "./execution.js";
import { bodyOf, save } from "./local.js";
import { pack } from "./pack.js";
import { checkChain, Keys, openReceipt, parentOf } from "./receipt.js";
import { fileRoute, route, withMetadata, withQuery } from "./routes.js";
import type { ArchiveInfo, Content, Entry, Environment, FileInfo, LocalPath, OpenFile, Receipt, Result } from "./types.js";
import type { CopyOptions, RunOptions, SandboxInfo, SandboxOptions, SandboxPath, SnapshotInfo } from "./types.js";
import { unpack } from "./unpack.js";
import { type Demands, verify } from "./verify.js";

export interface ClientOptions {
  /** Defaults to SEALBOX_URL. */
  url?: string;
  /** Defaults to SEALBOX_TOKEN. */
  token?: string;
  /** The server's public key, as PEM or the path of a file. Defaults to SEALBOX_PUBLIC_KEY. */
  key?: Keys | string;
  /** The end user for whom you act. */
  subject?: string;
  fetch?: typeof fetch;
}

const defaultUrl = "http://127.0.0.1:8080";

/** Where the server is, who calls it, and which keys are trusted. */
class Connection {
  readonly #base: string;
  readonly #token: string;
  readonly #key: Keys | string;
  readonly #subject: string | undefined;
  readonly #fetch: typeof fetch;
  #keys: Promise<Keys> | undefined;

  constructor(options: ClientOptions) {
    const env = (globalThis as { process?: { env: Record<string, string | undefined> } }).process?.env ?? {};
    const [token, key] = [options.token || env.SEALBOX_TOKEN, options.key || env.SEALBOX_PUBLIC_KEY];
    if (!token) throw new TypeError("pass token or set SEALBOX_TOKEN, from `sealbox token create --tenant NAME`");
    if (!key) throw new TypeError("pass key or set SEALBOX_PUBLIC_KEY, from `sealbox key public --all`");
    this.#base = `${(options.url || env.SEALBOX_URL || defaultUrl).replace(/\/$/, "")}/api/v1`;
    this.#token = token.trim();
    this.#key = key;
    this.#subject = options.subject;
    this.#fetch = options.fetch ?? fetch.bind(globalThis);
  }

  keys(): Promise<Keys> {
    return (this.#keys ??= Keys.from(this.#key));
  }

  async send(method: string, path: string, init: RequestInit = {}): Promise<Response> {
    const headers = new Headers(init.headers);
    headers.set("Authorization", `Bearer ${this.#token}`);
    // A header's characters are its bytes.
    if (this.#subject !== undefined) headers.set("Sealbox-Subject", String.fromCharCode(...utf8(this.#subject)));
    const response = await transported(this.#fetch(this.#base + path, { ...init, method, headers, redirect: "error" }), init.signal);
    if (!response.ok) throw problemOf(await transported(response.text()), response.status, response.headers.get("Retry-After"));
    return response;
  }

  async text(method: string, path: string, body?: object): Promise<string> {
    const init = body && { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
    return transported((await this.send(method, path, init)).text());
  }

  async json<T>(method: string, path: string, body?: object): Promise<T> {
    return JSON.parse(await this.text(method, path, body)) as T;
  }

  async put<T>(path: string, body: unknown): Promise<T> {
    const init = { body: body as BodyInit, duplex: "half", headers: { "Content-Type": "application/octet-stream" } };
    return (await transported((await this.send("PUT", path, init)).json())) as T;
  }

  async stream(path: string): Promise<ReadableStream<Uint8Array>> {
    return (await this.send("GET", path)).body ?? new Blob().stream();
  }

  async *pages<T>(path: string, name: string): AsyncGenerator<T> {
    for (let address = path; ; ) {
      const page = await this.json<Record<string, T[]> & { next_cursor?: string }>("GET", address);
      yield* page[name] ?? [];
      if (!page.next_cursor) return;
      address = withQuery(path, { cursor: page.next_cursor });
    }
  }

  async execute({ sandbox, sandboxEnv }: Demands, code: string | Uint8Array, options: RunOptions): Promise<Result> {
    const [keys, request] = await Promise.all([this.keys(), requestBody(code, options)]);
    const headers = new Headers({ "Content-Type": "application/json" });
    if (options.idempotencyKey) headers.set("Idempotency-Key", options.idempotencyKey);
    // Node.js gives up on an answer that is silent for 5 minutes, which a stream never is.
    const long = (request.limits?.timeout_seconds ?? 0) > 120;
    if (long || options.onStarted || options.onStdout || options.onStderr || options.onDisplay) headers.set("Accept", "text/event-stream");
    const path = `${sandbox === undefined ? "" : route("sandboxes", sandbox)}/executions`;
    const response = await this.send("POST", path, { headers, body: JSON.stringify(request), signal: options.signal });
    return readResult(response, options, (json) => verify(json, keys, { request, sandbox, sandboxEnv, subject: this.#subject }));
  }
}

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

  #file(path: SandboxPath): string {
    return this.#route + fileRoute(path);
  }

  #archive(path?: SandboxPath): string {
    return withQuery(`${this.#route}/archive`, { path });
  }
}
