// Strict reading and digests of JSON, as the receipt specification has them.

import { type Bytes, compare, fromBase64, sha256, utf8 } from "./bytes.js";
import { VerificationError } from "./errors.js";

const maxDepth = 128;

/** A number as it was written: a double would lose the digits of a large integer. */
class Literal {
  constructor(readonly text: string) {}
}

export const digest = (value: unknown): Promise<string> => sha256(canonical(value));

function entriesOf(value: object): [string, unknown][] {
  return value instanceof Map ? [...(value as Map<string, unknown>)] : Object.entries(value);
}

function canonical(value: unknown): string {
  if (typeof value === "boolean") return value ? "t" : "f";
  if (typeof value === "string") return `s${utf8(value).length}:${value}`;
  if (typeof value === "number") return `d${decimal(String(value))};`;
  if (value instanceof Literal) return `d${decimal(value.text)};`;
  if (Array.isArray(value)) return `[${value.map(canonical).join("")}]`;
  if (typeof value !== "object" || value === null) return "n";
  // Strings compare by UTF-16, which orders some characters differently.
  const members = entriesOf(value).map(([key, item]) => ({ order: utf8(key), text: canonical(key) + canonical(item) }));
  members.sort((a, b) => compare(a.order, b.order));
  return `{${members.map((m) => m.text).join("")}}`;
}

function decimal(literal: string): string {
  const [mantissa = "", power = "0"] = literal.toLowerCase().split("e");
  const [whole = "", fraction = ""] = mantissa.replace("-", "").split(".");
  const digits = (whole + fraction).replace(/^0+/, "");
  let end = digits.length;
  while (digits[end - 1] === "0") end--;
  if (end === 0) return "0";
  const exponent = Number(power) + digits.length - end - fraction.length;
  return `${mantissa.startsWith("-") ? "-" : ""}${digits.slice(0, end)}e${exponent}`;
}

function member(parent: string, key: string): string {
  const name = /^[\w/+-]{1,64}$/.test(key) ? key : JSON.stringify(key.slice(0, 64));
  return parent ? `${parent}.${name}` : name;
}

/**
 * Reads JSON twice: plainly, and into a tree of Maps and Literals to verify.
 * It refuses repeated keys and lone surrogates, which libraries disagree about.
 */
export function parse(document: string): { plain: unknown; exact: unknown } {
  const text = document.replace(/^\ufeff/, "");
  let plain: unknown;
  try {
    plain = JSON.parse(text);
  } catch (error) {
    throw new VerificationError("", `is not JSON: ${String(error)}`);
  }
  return { plain, exact: new Parser(text).value("", 0) };
}

/** Walks a document whose syntax is known to be valid. */
class Parser {
  #at = 0;

  constructor(private readonly text: string) {}

  #find(pattern: RegExp): string {
    pattern.lastIndex = this.#at;
    this.#at = pattern.exec(this.text)?.index ?? this.text.length;
    return this.text.charAt(this.#at);
  }

  #next(): string {
    return this.#find(/[^\s,:]/g);
  }

  value(path: string, depth: number): unknown {
    if (depth > maxDepth) throw new VerificationError("", "is nested too deeply");
    const first = this.#next();
    if (first === '"') return this.#string(path);
    if (first === "[") return this.#array(path, depth);
    if (first === "{") return this.#object(path, depth);
    const start = this.#at;
    this.#find(/[\s,\]}]/g);
    const word = this.text.slice(start, this.#at);
    return "tfn".includes(first) ? JSON.parse(word) : new Literal(word);
  }

  #array(path: string, depth: number): unknown[] {
    const items: unknown[] = [];
    for (this.#at++; this.#next() !== "]"; ) items.push(this.value(`${path}[${items.length}]`, depth + 1));
    this.#at++;
    return items;
  }

  #object(path: string, depth: number): Map<string, unknown> {
    const members = new Map<string, unknown>();
    for (this.#at++; this.#next() !== "}"; ) {
      const key = this.#string(path);
      if (members.has(key)) throw new VerificationError(member(path, key), "appears twice");
      members.set(key, this.value(member(path, key), depth + 1));
    }
    this.#at++;
    return members;
  }

  #string(path: string): string {
    const start = this.#at++;
    while (this.#find(/["\\]/g) === "\\") this.#at += 2;
    const value = JSON.parse(this.text.slice(start, ++this.#at)) as string;
    if (/\p{Surrogate}/u.test(value)) throw new VerificationError(path, "has a lone surrogate");
    return value;
  }
}

/** An object under examination. Each member is taken once, and `end` objects to any that is left. */
export class Members {
  readonly left: Map<string, unknown>;

  constructor(
    private readonly path: string,
    value: unknown,
  ) {
    if (!(value instanceof Map)) throw new VerificationError(path, "is not a JSON object");
    this.left = value as Map<string, unknown>;
  }

  fail(key: string, reason?: string): never {
    throw new VerificationError(member(this.path, key), reason);
  }

  require(ok: boolean, key: string, reason?: string): void {
    if (!ok) this.fail(key, reason);
  }

  take(key: string): unknown {
    const value = this.left.get(key);
    this.require(this.left.delete(key), key, "is missing");
    return value;
  }

  nested(key: string): Members {
    return new Members(member(this.path, key), this.take(key));
  }

  text(key: string): string {
    const value = this.take(key);
    return typeof value === "string" ? value : this.fail(key, "is not a string");
  }

  items(key: string): unknown[] {
    const value = this.take(key);
    return Array.isArray(value) ? value : this.fail(key, "is not a list");
  }

  binary(key: string): Bytes {
    return fromBase64(this.text(key)) ?? this.fail(key, "is not base64");
  }

  equal(key: string, expected: unknown): void {
    if (typeof expected !== "object" || expected === null) {
      return this.require(canonical(this.take(key)) === canonical(expected), key);
    }
    const inner = this.nested(key);
    for (const [name, value] of Object.entries(expected)) inner.equal(name, value);
    inner.end();
  }

  end(): void {
    for (const key of this.left.keys()) this.fail(key, "is not covered by the receipt");
  }
}
