// One call's tools: it carries out the code's calls side by side, and holds them against the receipt.

import { sha256 } from "./bytes.js";
import { Problem, VerificationError } from "./errors.js";
import { digest, parse } from "./json.js";
import type { Receipt, Tool, ToolDescription, ToolFunction } from "./types.js";

type Answer = { value: unknown } | { error: string };
interface Entry {
  asked: { name: string; arguments_sha256: string };
  answered?: { value_sha256: string } | { error_sha256: string };
}

export function describeTools(tools: Record<string, ToolFunction | Tool> = {}): ToolDescription[] | undefined {
  const described = Object.entries(tools).map(([name, tool]) => {
    if (typeof tool === "function") return { name };
    if (typeof tool.run !== "function") throw new TypeError(`the tool ${JSON.stringify(name)} is no function, and has none as "run"`);
    return { name, description: tool.description, parameters: tool.parameters, async: tool.async };
  });
  return described.length > 0 ? described : undefined;
}

export class ToolRunner {
  readonly #tools: Map<string, ToolFunction | Tool>;
  readonly #entries: Entry[] = [];
  readonly #ending = new AbortController();
  /** Aborts when the execution is over, or must end because an answer cannot be sent. */
  readonly signal = this.#ending.signal;

  constructor(
    tools: Record<string, ToolFunction | Tool>,
    private readonly post: (execution: string, body: string) => Promise<unknown>,
  ) {
    this.#tools = new Map(Object.entries(tools));
  }

  close(reason?: unknown): void {
    this.#ending.abort(reason);
  }

  /** Takes the event of a call. It does not wait for the tool. */
  async start(execution: string, event: string): Promise<void> {
    const { plain, exact } = parse(event);
    const { id, name, arguments: given } = plain as { id: string; name: string; arguments: Record<string, unknown> };
    const entry: Entry = { asked: { name, arguments_sha256: await digest((exact as Map<string, unknown>).get("arguments")) } };
    this.#entries.push(entry);
    this.#run(entry, given)
      .then((answer) => this.#answer(execution, id, entry, answer))
      .catch((error: unknown) => this.close(error));
  }

  async #run({ asked }: Entry, given: Record<string, unknown>): Promise<Answer> {
    try {
      const tool = this.#tools.get(asked.name);
      if (!tool) return { error: "there is no such tool" };
      if ((await digest(given)) !== asked.arguments_sha256) return { error: "an argument is an integer that JavaScript would round: pass it as a string" };
      const value: unknown = await (typeof tool === "function" ? tool(given, { signal: this.signal }) : tool.run(given, { signal: this.signal }));
      return { value: JSON.parse(JSON.stringify(value ?? null, refuseLosses)) };
    } catch (error) {
      return { error: String(error).replace(/\p{Surrogate}/gu, "\ufffd") };
    }
  }

  async #answer(execution: string, id: string, entry: Entry, answer: Answer, mayBeRefused = true): Promise<void> {
    entry.answered = "error" in answer ? { error_sha256: await sha256(answer.error) } : { value_sha256: await digest(answer.value) };
    // To try again is safe, as the server takes one answer.
    for (const pause of [200, 1000, undefined]) {
      try {
        if (!this.signal.aborted) await this.post(execution, JSON.stringify({ id, ...answer }));
        return;
      } catch (error) {
        const status = error instanceof Problem ? error.status : 503;
        if (status === 409) return; // The execution has ended, or an earlier try got through.
        if (mayBeRefused && (status === 400 || status === 413)) {
          return this.#answer(execution, id, entry, { error: `the tool's answer was refused: ${(error as Problem).message}` }, false);
        }
        if (pause === undefined || (status < 500 && status !== 429)) throw error;
        await new Promise((resolve) => setTimeout(resolve, pause));
      }
    }
  }

  async check({ observed }: Receipt): Promise<void> {
    const unanswered = new Set(observed.tool_calls?.unanswered);
    const own = this.#entries.map(({ asked, answered }, at) => (unanswered.has(at) ? asked : { ...asked, ...answered }));
    if ((await digest(own)) !== (observed.tool_calls?.sha256 ?? (await digest([])))) {
      throw new VerificationError("tool_calls", "in the receipt are not those that were received and answered");
    }
  }
}

/** Refuses what JSON.stringify would drop or change without a word. */
function refuseLosses(_key: string, value: unknown): unknown {
  const isOdd = [Map, Set, Promise, Error, ArrayBuffer].some((kind) => value instanceof kind) || ArrayBuffer.isView(value);
  if (isOdd || ["function", "symbol", "bigint"].includes(typeof value) || (typeof value === "number" && !Number.isFinite(value))) {
    throw new TypeError(`the tool's value is not JSON: it has ${typeof value === "number" ? value : Object.prototype.toString.call(value)}`);
  }
  return value;
}
