import { utf8 } from "./bytes.js";
import { problemOf } from "./errors.js";
import { readResult, requestBody, transported } from "./execution.js";
import { Keys } from "./receipt.js";
import { route, withQuery } from "./routes.js";
import { ToolRunner } from "./tools.js";
import type { Result, RunOptions } from "./types.js";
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
export class Connection {
  readonly base: string;
  readonly #token: string;
  readonly #key: Keys | string;
  readonly subject: string | undefined;
  readonly #fetch: typeof fetch;
  #keys: Promise<Keys> | undefined;

  constructor(options: ClientOptions) {
    const env = (globalThis as { process?: { env: Record<string, string | undefined> } }).process?.env ?? {};
    const [token, key] = [options.token || env.SEALBOX_TOKEN, options.key || env.SEALBOX_PUBLIC_KEY];
    if (!token) throw new TypeError("pass token or set SEALBOX_TOKEN, from `sealbox token create --tenant NAME`");
    if (!key) throw new TypeError("pass key or set SEALBOX_PUBLIC_KEY, from `sealbox key public --all`");
    this.base = `${(options.url || env.SEALBOX_URL || defaultUrl).replace(/\/$/, "")}/api/v1`;
    this.#token = token.trim();
    this.#key = key;
    this.subject = options.subject;
    this.#fetch = options.fetch ?? fetch.bind(globalThis);
  }

  keys(): Promise<Keys> {
    return (this.#keys ??= Keys.from(this.#key));
  }

  /** Sends a request with the client's credentials. */
  request(url: string, init: RequestInit): Promise<Response> {
    const headers = new Headers(init.headers);
    headers.set("Authorization", `Bearer ${this.#token}`);
    // A header's characters are its bytes.
    if (this.subject !== undefined) headers.set("Sealbox-Subject", String.fromCharCode(...utf8(this.subject)));
    return transported(this.#fetch(url, { ...init, headers }), init.signal);
  }

  async send(method: string, path: string, init: RequestInit = {}): Promise<Response> {
    const response = await this.request(this.base + path, { ...init, method, redirect: "error" });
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
    if (long || request.tools || options.onStarted || options.onStdout || options.onStderr || options.onDisplay) headers.set("Accept", "text/event-stream");
    const path = `${sandbox === undefined ? "" : route("sandboxes", sandbox)}/executions`;
    const tools = new ToolRunner(options.tools ?? {}, (execution, body) =>
      this.send("POST", route("executions", execution, "tool_results"), { body, headers: { "Content-Type": "application/json" } }),
    );
    // To hang up ends the call, be that for the caller's signal or for an answer that cannot be sent.
    const follow = () => tools.close(options.signal?.reason);
    options.signal?.throwIfAborted();
    options.signal?.addEventListener("abort", follow);
    try {
      const response = await this.send("POST", path, { headers, body: JSON.stringify(request), signal: tools.signal });
      const check = (json: string) => verify(json, keys, { request, sandbox, sandboxEnv, subject: this.subject });
      return await readResult(response, { ...options, signal: tools.signal }, tools, check);
    } finally {
      options.signal?.removeEventListener("abort", follow);
      tools.close();
    }
  }
}
