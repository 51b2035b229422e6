import { utf8 } from "./bytes.js";
import { Problem, problemOf, VerificationError } from "./errors.js";
import { readResult, requestBody, transported } from "./execution.js";
import { checkChain, Keys, openReceipt } from "./receipt.js";
import type { Environment, FileInfo, Receipt, Result, RunOptions, SandboxInfo, SandboxOptions } from "./types.js";
import { segments, verify } from "./verify.js";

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

function route(...parts: string[]): string {
  if (parts.some((part) => ["", ".", ".."].includes(part))) {
    throw new TypeError(`${JSON.stringify(parts.slice(1).join("/"))} is not an id, or a path inside the workspace`);
  }
  return parts.map((part) => `/${encodeURIComponent(part)}`).join("");
}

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

  async *pages<T>(path: string, name: string): AsyncGenerator<T> {
    for (let query = ""; ; ) {
      const page = await this.json<Record<string, T[]> & { next_cursor?: string }>("GET", path + query);
      yield* page[name] ?? [];
      if (!page.next_cursor) return;
      query = `?cursor=${encodeURIComponent(page.next_cursor)}`;
    }
  }

  async execute(sandbox: string | undefined, code: string | Uint8Array, options: RunOptions): Promise<Result> {
    const [keys, request] = await Promise.all([this.keys(), requestBody(code, options)]);
    const headers = new Headers({ "Content-Type": "application/json" });
    if (options.idempotencyKey) headers.set("Idempotency-Key", options.idempotencyKey);
    // Node.js gives up on an answer that is silent for 5 minutes, which a stream never is.
    const long = (request.limits?.timeout_seconds ?? 0) > 120;
    if (long || options.onStarted || options.onStdout || options.onStderr || options.onDisplay) headers.set("Accept", "text/event-stream");
    const path = `${sandbox === undefined ? "" : route("sandboxes", sandbox)}/executions`;
    const response = await this.send("POST", path, { headers, body: JSON.stringify(request), signal: options.signal });
    return readResult(response, options, (json) => verify(json, keys, { request, sandbox, subject: this.#subject }));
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
    return this.#connection.execute(undefined, code, options);
  }

  /** Makes a sandbox that keeps its files, or with state "memory" its variables too. */
  async createSandbox({ ttlSeconds, ...rest }: SandboxOptions = {}): Promise<Sandbox> {
    return this.sandbox((await this.#connection.json<SandboxInfo>("POST", "/sandboxes", { ...rest, ttl_seconds: ttlSeconds })).id);
  }

  /** Returns a handle on a sandbox that exists. */
  sandbox(id: string): Sandbox {
    return new Sandbox(this.#connection, id);
  }

  sandboxes(): AsyncGenerator<SandboxInfo> {
    return this.#connection.pages("/sandboxes", "sandboxes");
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

  /** Returns the verified chain that ends in `last`, oldest first: all that could have shaped a result. */
  async history(last: Receipt): Promise<Receipt[]> {
    const chain = [last];
    for (let receipt = last; receipt.observed.previous; chain.push(receipt)) {
      receipt = await this.receipt(receipt.observed.previous);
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

  constructor(
    connection: Connection,
    readonly id: string,
  ) {
    this.#connection = connection;
    this.#route = route("sandboxes", id);
  }

  run(code: string | Uint8Array, options: RunOptions = {}): Promise<Result> {
    return this.#connection.execute(this.id, code, options);
  }

  info(): Promise<SandboxInfo> {
    return this.#connection.json("GET", this.#route);
  }

  /** Makes the sandbox end that long from now. */
  setTtl(seconds: number): Promise<SandboxInfo> {
    return this.#connection.json("PATCH", this.#route, { ttl_seconds: seconds });
  }

  /** Ends the sandbox, if it has not ended already. */
  async delete(): Promise<void> {
    await this.#connection.text("DELETE", this.#route).catch((error: unknown) => {
      if (!(error instanceof Problem && error.code === "not_found")) throw error;
    });
  }

  files(): AsyncGenerator<FileInfo> {
    return this.#connection.pages(`${this.#route}/files`, "files");
  }

  /** Writes a file. A Blob or a stream is streamed. */
  async write(path: string, content: string | Uint8Array | Blob | ReadableStream<Uint8Array>): Promise<FileInfo> {
    const init = { body: content as BodyInit, duplex: "half", headers: { "Content-Type": "application/octet-stream" } };
    return (await transported((await this.#connection.send("PUT", this.#file(path), init)).json())) as FileInfo;
  }

  async read(path: string): Promise<Uint8Array> {
    return new Uint8Array(await transported(new Response(await this.stream(path)).arrayBuffer()));
  }

  /** Reads a file in pieces. They are not signed: a result has the digests of the files that it made. */
  async stream(path: string): Promise<ReadableStream<Uint8Array>> {
    return (await this.#connection.send("GET", this.#file(path))).body ?? new Blob().stream();
  }

  async remove(path: string): Promise<void> {
    await this.#connection.text("DELETE", this.#file(path));
  }

  #file(path: string): string {
    const parts = segments(path);
    return this.#route + route("files", ...(path.startsWith("/") || parts.length === 0 ? path.split("/") : parts));
  }
}
